# Tests of installing. Only test-install, a part of `make test`, runs without root.
#
#     make test-systemd    the Debian packages: lintian, and a real systemd in a container
#     make test-fresh      the README's commands, from a clone of HEAD in a Debian 12 that has only git and make
#
# systemd-test-deps and systemd-tree fetch what test-systemd needs, and can be made ahead of it.

PACKAGES += g++ man-db python3-pycparser python3-yaml
TREES ?= $(HOME)/.cache/coordinatord
FRESH_GOALS ?= demo test
.PHONY: test-install test-systemd test-fresh systemd-test-deps systemd-tree lint-baselines baselines

test: test-install
test-install: test-programs man
	$(PYTEST) tests/packaging/test_install.py tests/packaging/test_baselines.py tests/packaging/test_layers.py

systemd-test-deps:
	@tests/support/install-packages $(DEB_PACKAGES) lintian mmdebstrap procps

# The container has no network, so it brings the libraries that the packages depend on.
systemd-tree: systemd-test-deps
	@tests/support/container tree $(TREES)/debian-systemd systemd systemd-sysv systemd-container dbus procps \
	    libevent-core-2.1-7 libevent-extra-2.1-7 libinih1 libjansson4 libprotobuf-c1 \
	    libsqlite3-0 libssl3

# The first release's packages, to upgrade from. They are compiled without optimisation, to save time.
OLD_PACKAGES := build/releases/70ce852-packages
$(OLD_PACKAGES)/built:
	$(call say,GIT) git archive 70ce852 | tar -x -C $(@D)
	@DEB_BUILD_OPTIONS='noopt nostrip' $(MAKE) -s -C $(@D) -o deb-deps deb >/dev/null
	@touch $@

# In two steps, because two runs of apt cannot overlap.
test-systemd: systemd-test-deps
	@$(MAKE) systemd-tree deb all man $(B)/tests/puppet $(OLD_PACKAGES)/built
	COORD_TREE=$(TREES)/debian-systemd COORD_OLD_PACKAGES=$(abspath $(OLD_PACKAGES))/build/deb \
	    $(PYTEST) -n 4 tests/packaging/test_systemd.py tests/packaging/test_operating.py

test-fresh:
	@tests/support/install-packages mmdebstrap
	@rm -f $(TREES)/debian-fresh.packages
	@tests/support/container tree $(TREES)/debian-fresh git make
	git bundle create -q - HEAD | tests/support/container enter $(TREES)/debian-fresh sh -ec \
	    'cat >/root/bundle; git clone -q -c advice.detachedHead=false /root/bundle /root/coordinatord; \
	    cd /root/coordinatord; for goal in $(FRESH_GOALS); do make deps $$goal; done'

# What has been published stays: additions to the ABI and the schemas pass, and anything else fails.
# `make baselines` records them anew, as is due with each release.
BASELINES = $(PYTHON) tests/packaging/baselines.py
lint-baselines: $(SHARED)
	@$(BASELINES) check $(SHARED)
baselines: $(SHARED)
	$(BASELINES) record $(SHARED)
ifneq ($(origin FILES),command line)
lint: lint-baselines
endif
