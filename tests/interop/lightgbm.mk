# LightGBM as a peer: its interop tests, the example in C, and `make bench-lightgbm`.

CONDA_lightgbm := liblightgbm=4.6.0=cpu* lightgbm=4.6.0 python=3.12 pandas pyarrow scikit-learn
# A folder with lib_lightgbm.so in its lib/.
LIGHTGBM ?= $(PEERS)/lightgbm
.PHONY: bench-lightgbm

interop-peers: conda-lightgbm
test-interop: python $(B)/examples/lightgbm_train build/data/train.csv build/data/test.csv

# A RUNPATH, unlike an RPATH, does not give our library conda's OpenSSL. LightGBM brings its own C++ library.
$(B)/examples/lightgbm_train: $(B)/obj/client/examples/lightgbm_train.o $(SHARED) | \
    $(if $(filter $(PEERS)/%,$(LIGHTGBM)),conda-lightgbm)
	$(call say,LD) $(LINK_PUBLIC) $(LIGHTGBM)/lib/lib_lightgbm.so \
	    -Wl,--enable-new-dtags,-rpath,$(LIGHTGBM)/lib,--allow-shlib-undefined

# Each run has a network namespace, since LightGBM's own sockets need fixed ports and listen on every address.
bench: bench-lightgbm
bench-lightgbm: all python conda-lightgbm
	@for ranks in 2 4; do for transport in auto tcp; do \
	    COORD_TRANSPORT=$$transport PYTHONPATH=build/python PATH=$$PATH:/usr/sbin:/sbin \
	    unshare --map-root-user --net sh -ec 'ip link set lo up; exec "$$@"' - $(B)/bin/coordctl run -n $$ranks --private \
	    -- $(PEERS)/lightgbm/bin/python tests/bench/lightgbm_race.py || exit; done; done
	@for ranks in 2 4; do PYTHONPATH=build/python $(B)/bin/coordctl run -n $$ranks --private \
	    -- $(PEERS)/lightgbm/bin/python tests/bench/lightgbm_train_cost.py || exit; done
