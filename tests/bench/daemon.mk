# `make bench-daemon`: the daemon under thousands of simulated workers and Vowpal Wabbit nodes.

.PHONY: bench-daemon
bench: bench-daemon

$(B)/tests/crowd: $(call objects,tests/bench/crowd.c) $(INTERNAL)
	$(call say,LD) $(LINK) -o $@ $^ $(CLIENT_LIBS)

bench-daemon: $(B)/tests/crowd $(B)/bin/coordinatord $(B)/bin/coordctl
	@rm -rf $(B)/crowd && mkdir $(B)/crowd && cd $(B)/crowd && PATH=../bin:$$PATH ../tests/crowd
	@cd $(B)/crowd && PATH=../bin:$$PATH ../tests/crowd --key
