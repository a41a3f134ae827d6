# `make deb` writes Debian packages to build/deb, compiled with Debian's flags. Their sources are in conf/debian.

DEB_PACKAGES := build-essential debhelper
DEB_SOURCE := build/deb/source-$(VERSION)
.PHONY: deb deb-deps

deb-deps:
	@tests/support/install-packages $(sort $(PACKAGES) $(DEB_PACKAGES))

# dpkg wants debian/ at the top, so it gets a tree of links to ours. Its objects are kept for the next run.
deb: deb-deps
	@rm -rf $(DEB_SOURCE)/debian build/deb/*_*; mkdir -p $(DEB_SOURCE)
	@ln -sfr .ci Makefile README.md client conf daemon docs proto systemd tests $(DEB_SOURCE)
	@cp -r conf/debian $(DEB_SOURCE)
	@sed "s|@VERSION@|$(VERSION)|; s|@MAINTAINER@|$$(sed -n 's/^Maintainer: //p' conf/debian/control)|; \
	    s|@DATE@|$$(git log -1 --format=%cD 2>/dev/null || date -R)|" conf/debian/changelog.in >$(DEB_SOURCE)/debian/changelog
	@echo '  DEB (log in build/deb/build.log)'
	@cd $(DEB_SOURCE) && env -u MAKEFLAGS -u MAKELEVEL dpkg-buildpackage --build=binary --no-sign --no-pre-clean \
	    >../build.log 2>&1 || { tail -30 ../build.log; exit 1; }
	@ls build/deb/*.deb
