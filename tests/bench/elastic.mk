# `make bench-elastic`: what coordclient.torch.Elastic costs a step over DDP, and a death against torchelastic.

.PHONY: bench-elastic
bench: bench-elastic

bench-elastic: all python conda-torch
	@COORD_BUILD=$(abspath $(B)) PYTHONPATH=$(abspath build/python) $(PEERS)/torch/bin/python tests/bench/elastic.py $(PARTS)
