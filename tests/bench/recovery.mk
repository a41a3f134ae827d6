# `make bench-recovery`: what a commit costs, and how soon survivors are back at work.

.PHONY: bench-recovery
bench: bench-recovery

$(B)/tests/bench/recovery: $(B)/obj/tests/bench/recovery.o $(STATIC)
	$(call say,LD) $(LINK) -o $@ $^ $(CLIENT_LIBS)

bench-recovery: all $(B)/tests/bench/recovery
	@tests/bench/recovery.sh $(B)
