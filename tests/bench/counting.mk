# `make bench-counting OTHER=PATH/libcoordclient.so`: small allreduces with this build over those with another, such as
# one from before workers counted their time. Without OTHER it compares this build with itself, which shows the noise.

OTHER ?= $(SHARED)
.PHONY: bench-counting

$(B)/tests/bench/counting: $(B)/obj/tests/bench/counting.o
	$(call say,LD) $(LINK) -o $@ $^ -ldl

bench-counting: all $(B)/tests/bench/counting
	@COORD_BUILD=$(abspath $(B)) PYTHONPATH=tests/support $(PYTHON) tests/bench/counting.py $(OTHER) $(RUNS)
