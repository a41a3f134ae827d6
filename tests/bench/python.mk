# `make bench-python`: iterating records against open(), allreduce against mpi4py, and average against allreduce.

.PHONY: bench-python
bench: bench-python

CONDA_mpi4py := mpi4py openmpi=5.0 numpy python=3.12

bench-python: all python conda-mpi4py
	@COORD_BUILD=$(abspath $(B)) COORD_PEERS=$(PEERS) PYTHONPATH=tests/support:$(abspath build/python) \
	    $(PYTHON) tests/bench/python.py
