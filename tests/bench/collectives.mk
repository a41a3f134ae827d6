# `make bench-collectives` races the collectives against the MPIs and Gloo; docs/performance.md has the method.
# RACE narrows it, as in: make bench-collectives RACE='allreduce --ranks 2 --transports tcp --sizes 16K'

.PHONY: bench-collectives race-packages race-programs
bench: bench-collectives

CONDA_openmpi5 := openmpi=5.0
CONDA_mpich := mpich=5.0
MPIS := openmpi4 openmpi5 mpich intelmpi
mpi_from_conda = -isystem $(PEERS)/$1/include $(PEERS)/$1/lib/libmpi.so -Wl,-rpath,$(PEERS)/$1/lib,--allow-shlib-undefined
MPI_openmpi4 = $$($(PKG_CONFIG) --cflags --libs ompi-c) -DWITH_GLOO -lgloo
MPI_openmpi5 = $(call mpi_from_conda,openmpi5)
MPI_mpich = $(call mpi_from_conda,mpich)
# Intel's comes without headers, and has MPICH's ABI.
MPI_intelmpi = -isystem $(PEERS)/mpich/include $(call mpi_from_conda,intelmpi)

race-packages: conda-openmpi5 conda-mpich conda-intelmpi
	@tests/support/install-packages g++ libopenmpi-dev openmpi-bin libgloo-dev iproute2

# Gloo's reductions are templates, so their speed depends on these flags.
$(MPIS:%=$(B)/tests/race-%): $(B)/tests/race-%: tests/bench/race_peers.cc $(call objects,$(wildcard tests/bench/race*.c)) \
    | $(SHARED) race-packages
	$(call say,CXX) $(CXX) $(OUR_CPPFLAGS) -DOMPI_SKIP_MPICXX -O3 -march=native -pthread -o $@ $^ $(MPI_$*) \
	    -L$(B)/lib -lcoordclient -Wl,-rpath,'$$ORIGIN/../lib'

$(MPIS:%=$(B)/tests/start-%): $(B)/tests/start-%: tests/bench/start.c | race-packages
	$(call say,CC) $(LINK) -DWITH_MPI -o $@ $< $(MPI_$*)

$(B)/tests/start: $(call objects,tests/bench/start.c) $(SHARED)
	$(call say,LD) $(LINK_PUBLIC)

race-programs: all $(B)/tests/start $(MPIS:%=$(B)/tests/race-%) $(MPIS:%=$(B)/tests/start-%)

bench-collectives: race-programs
	@COORD_BUILD=$(abspath $(B)) COORD_PEERS=$(PEERS) PYTHONPATH=tests/support $(PYTHON) tests/bench/collectives.py $(RACE)
