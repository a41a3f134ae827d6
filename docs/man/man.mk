# `make man` writes the manual pages to build/man. Most of their text comes from --help, the header and the
# configuration file; see expand.py.

PACKAGES += scdoc python3
MANDIR ?= $(DATADIR)/man
MAN_PAGES := $(patsubst docs/man/%.scd,$(B)/man/%,$(wildcard docs/man/*.scd))
.PHONY: man install-man

man: $(MAN_PAGES)

$(B)/man/%: docs/man/%.scd docs/man/expand.py client/include/coordclient.h conf/coordinatord.conf $(PROGRAMS)
	$(call say,MAN) $(PYTHON) docs/man/expand.py $(B)/bin <$< >$@.scd && scdoc <$@.scd >$@

install: install-man
install-man: man
	for page in $(MAN_PAGES); do install -D -m 644 -t '$(DESTDIR)$(MANDIR)'/man$${page##*.} $$page || exit; done
	for call in $$(sed -n 's/^[a-z].*[ *]\(coord_[a-z_0-9]*\)(.*/\1/p' client/include/coordclient.h); do \
	    ln -sf coordclient.3 '$(DESTDIR)$(MANDIR)'/man3/$$call.3 || exit; done
