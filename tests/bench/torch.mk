# `make bench-torch`: the backend against Gloo. TORCH narrows it, as in: make bench-torch TORCH='--ranks 4 --transports tcp'

.PHONY: bench-torch
bench: bench-torch

# The network namespace keeps PyTorch's ports to the run.
bench-torch: all python conda-torch
	@PYTHONPATH=build/python PATH=$(abspath $(B))/bin:$$PATH:/usr/sbin:/sbin GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1 \
	    unshare --map-root-user --net sh -ec 'ip link set lo up; exec "$$@"' - \
	    $(PEERS)/torch/bin/python tests/bench/torch_race.py $(TORCH)
