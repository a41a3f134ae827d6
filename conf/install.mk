# `make install [DESTDIR=] [PREFIX=]`. A configuration file that is already there is left alone.

SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX:/=)),/etc,$(PREFIX)/etc)
UNITDIR ?= $(PREFIX)/lib/systemd/system
SYSUSERSDIR ?= $(PREFIX)/lib/sysusers.d
INSTALLED_CONF = $(DESTDIR)$(SYSCONFDIR)/coordinatord/coordinatord.conf
.PHONY: install-programs install-library install-service

install: install-programs install-library install-service

install-programs: all
	install -D -t '$(DESTDIR)$(BINDIR)' $(PROGRAMS)

install-library: $(SHARED) $(STATIC)
	install -D -m 644 -t '$(DESTDIR)$(INCLUDEDIR)' client/include/coordclient.h
	install -D -m 644 -t '$(DESTDIR)$(LIBDIR)' $(SHARED).$(SOVERSION) $(STATIC)
	ln -sf $(notdir $(SHARED)).$(SOVERSION) '$(DESTDIR)$(LIBDIR)/$(notdir $(SHARED))'
	sed 's|@PREFIX@|$(PREFIX)|; s|@LIBDIR@|$(LIBDIR)|; s|@INCLUDEDIR@|$(INCLUDEDIR)|; s|@VERSION@|$(VERSION)|' \
	    conf/coordclient.pc.in | sed 's|@LIBS@|$(CLIENT_LIBS)|' | \
	    install -D -m 644 /dev/stdin '$(DESTDIR)$(LIBDIR)/pkgconfig/coordclient.pc'
	$(if $(DESTDIR),,[ "$$(id -u)" != 0 ] || ldconfig)

install-service:
	sed 's|/usr/bin/|$(BINDIR)/|; s| /etc/coordinatord/| $(SYSCONFDIR)/coordinatord/|' systemd/coordinatord.service | \
	    install -D -m 644 /dev/stdin '$(DESTDIR)$(UNITDIR)/coordinatord.service'
	install -D -m 644 -t '$(DESTDIR)$(UNITDIR)' systemd/coordinatord.socket
	install -D -m 644 systemd/coordinatord.sysusers '$(DESTDIR)$(SYSUSERSDIR)/coordinatord.conf'
	[ -e '$(INSTALLED_CONF)' ] || install -D -m 644 conf/coordinatord.conf '$(INSTALLED_CONF)'
