# coord-select, the example of a user's conductor, and what tests and measures them.

SELECT_OBJECTS := $(call objects,$(wildcard client/select/*.c))
PROGRAMS += $(B)/bin/coord-select
.PHONY: bench-select

$(B)/bin/coord-select: $(SELECT_OBJECTS) $(SHARED)
	$(call say,LD) $(LINK_PUBLIC) -ljansson -ldl

$(B)/examples/climb.so: $(B)/obj/client/examples/climb.o
	$(call say,LD) $(LINK) -shared -o $@ $^
all: $(B)/examples/climb.so

$(B)/tests/unit/test_select: $(call objects,$(patsubst %,client/select/%.c,cells genetic greedy model util))
$(B)/fuzz_table: $(call objects,$(patsubst %,client/select/%.c,categories cells deal inputs merge model notices sheet table util))

bench-select: all build/data/train.csv build/data/test.csv
	@tests/support/install-packages python3-sklearn time
	$(PYTHON) tests/bench/select_quality.py $(B)/bin build/data $(SELECT_CASES)
