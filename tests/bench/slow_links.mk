# Benchmarks on network namespaces with rate-limited links; docs/performance.md has the methods.
# `make bench-wire-format`: bfloat16 against float32. WIRE_FORMAT chooses among the parts: speed, error and demo.
# `make bench-model`: the cost model against runs, and its table. MODEL narrows it, as in MODEL='check --hosts 3'.

.PHONY: bench-wire-format bench-model
bench: bench-wire-format bench-model

SLOW_LINKS = COORD_BUILD=$(abspath $(B)) PYTHONPATH=$(abspath build/python):$(abspath tests/support) $(PYTHON)

bench-wire-format: all python conda-torch
	@COORD_PEERS=$(PEERS) $(SLOW_LINKS) tests/bench/wire_format.py $(WIRE_FORMAT)

# The program stands in for cost_choose, so that it can time the algorithm that is not chosen too.
$(B)/tests/bench/model: $(call objects,tests/bench/model.c tests/support/walk.c) $(INTERNAL)
	$(call say,LD) $(LINK) -Wl,--wrap=cost_choose -o $@ $^ $(CLIENT_LIBS)

bench-model: all $(B)/tests/bench/model
	@$(SLOW_LINKS) tests/bench/model.py $(MODEL)
