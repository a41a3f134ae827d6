# `make test-interop` runs the product against real outside programs, and installs them first. Some tests need root.
#
# A peer from conda-forge is an environment under $(PEERS). To add one, in any *.mk file:
#     CONDA_name := package=version ...
#     interop-peers: conda-name
# Debian's packages go in INTEROP_PACKAGES. Tests find an environment under $COORD_PEERS/name.

PEERS ?= $(HOME)/.cache/coordinatord
INTEROP_PACKAGES += chromium
.PHONY: test-interop interop-peers interop-packages

CONDA_vw := vowpalwabbit=9.10.0 python=3.12 setuptools<81
CONDA_tables := python=3.12 numpy pyarrow fsspec s3fs minio-server
interop-peers: interop-packages conda-vw conda-tables $(PEERS)/prometheus/usr/bin/promtool

# Unpacked, not installed: the package would start a server.
$(PEERS)/prometheus/usr/bin/promtool: | interop-packages
	@mkdir -p $(PEERS)/prometheus
	cd $(PEERS)/prometheus && apt-get -qq download prometheus && dpkg -x prometheus_*.deb . && rm prometheus_*.deb

interop-packages:
	@tests/support/install-packages $(sort $(INTEROP_PACKAGES))

# An environment is made anew when its list of packages changes. The lock keeps installers out of each other's cache.
conda-%:
	@mkdir -p $(PEERS)
	@[ "$$(cat $(PEERS)/$*/packages 2>/dev/null)" = '$(CONDA_$*)' ] || { \
	    echo 'Installing from conda-forge: $(CONDA_$*)' && rm -rf $(PEERS)/$* && \
	    flock $(PEERS)/lock micromamba create -qy -p $(PEERS)/$* -c conda-forge $(CONDA_$*:%='%') && \
	    echo '$(CONDA_$*)' >$(PEERS)/$*/packages; }

# A file's tests stay in one process, since they share the peers that it starts.
test-interop: interop-peers test-programs
	COORD_PEERS=$(PEERS) $(PYTEST) -n 3 --dist loadfile tests/interop
