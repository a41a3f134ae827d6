# `make install [DESTDIR=] [PREFIX=]`. A configuration file that is already there is left alone.

SYSTEM_PREFIX = $(filter /usr /usr/local,$(PREFIX:/=))
SYSCONFDIR ?= $(if $(SYSTEM_PREFIX),/etc,$(PREFIX)/etc)
UNITDIR ?= $(PREFIX)/lib/systemd/system
SYSUSERSDIR ?= $(PREFIX)/lib/sysusers.d
INSTALLED_CONF = $(DESTDIR)$(SYSCONFDIR)/coordinatord/coordinatord.conf
.PHONY: install-programs install-library install-service

# These paths are written into the unit and the .pc file. Not every shell expands the ~ in PREFIX=~/x.
ifneq ($(filter-out /%,$(PREFIX) $(BINDIR) $(LIBDIR) $(INCLUDEDIR) $(SYSCONFDIR)),)
ifneq ($(filter install%,$(MAKECMDGOALS)),)
$(error PREFIX and the directories under it must be absolute paths without spaces)
endif
endif

install: install-programs install-library install-service

install-programs: all
	install -D -t '$(DESTDIR)$(BINDIR)' $(PROGRAMS)

install-library: $(SHARED) $(STATIC)
	install -D -m 644 -t '$(DESTDIR)$(INCLUDEDIR)' client/include/coordclient.h
	install -D -m 644 -t '$(DESTDIR)$(LIBDIR)' $(SHARED).$(SOVERSION) $(STATIC)
	ln -sf $(notdir $(SHARED)).$(SOVERSION) '$(DESTDIR)$(LIBDIR)/$(notdir $(SHARED))'
	sed -e 's|@PREFIX@|$(PREFIX)|; s|@LIBDIR@|$(LIBDIR)|; s|@INCLUDEDIR@|$(INCLUDEDIR)|' \
	    -e 's|@VERSION@|$(VERSION)|; s|@LIBS@|$(CLIENT_LIBS)|' conf/coordclient.pc.in | \
	    install -D -m 644 /dev/stdin '$(DESTDIR)$(LIBDIR)/pkgconfig/coordclient.pc'
	$(if $(DESTDIR),,$(if $(SYSTEM_PREFIX),[ "$$(id -u)" != 0 ] || ldconfig))

install-service:
	sed 's|=/usr/bin/|=$(BINDIR)/|; s| /etc/coordinatord/| $(SYSCONFDIR)/coordinatord/|' systemd/coordinatord.service | \
	    install -D -m 644 /dev/stdin '$(DESTDIR)$(UNITDIR)/coordinatord.service'
	install -D -m 644 -t '$(DESTDIR)$(UNITDIR)' systemd/coordinatord.socket
	install -D -m 644 systemd/coordinatord.sysusers '$(DESTDIR)$(SYSUSERSDIR)/coordinatord.conf'
	[ -e '$(INSTALLED_CONF)' ] || install -D -m 644 conf/coordinatord.conf '$(INSTALLED_CONF)'
