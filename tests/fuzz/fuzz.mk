# `make fuzz` runs each tests/fuzz/fuzz_NAME.c under libFuzzer, ASan and UBSan, as in:
#     make fuzz FUZZ_TARGETS='frames vw' FUZZ_SECONDS=300
# A target may have a dictionary, NAME.dict, and first inputs in seeds/NAME/. What it learns stays in
# build/fuzz/corpus/NAME/. An input that fails is saved in build/fuzz/; pass it to build/fuzz/fuzz_NAME to see it again.

FUZZ_PACKAGES := clang libclang-rt-dev
FUZZ_TARGETS ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_SECONDS ?= 60
# These replay a script in a whole daemon, so short inputs find more in the same time.
FUZZ_FLAGS_frames := -len_control=0 -max_len=200
FUZZ_FLAGS_vw := $(FUZZ_FLAGS_frames)
SANITIZE_fuzz := $(SANITIZE_asan) -fsanitize=fuzzer-no-link
.PHONY: fuzz

fuzz:
	@tests/support/install-packages $(FUZZ_PACKAGES)
	@$(MAKE) VARIANT=fuzz CC=clang $(FUZZ_TARGETS:%=run-fuzz-%)

$(B)/fuzz_frames $(B)/fuzz_vw: $(call objects,tests/fuzz/rig.c)

$(B)/fuzz_%: $(B)/obj/tests/fuzz/fuzz_%.o $(INTERNAL)
	$(call say,LD) $(LINK) -fsanitize=fuzzer -o $@ $(filter %.o,$^) $(INTERNAL) $(CLIENT_LIBS) $(DAEMON_LIBS)

run-fuzz-%: $(B)/fuzz_%
	@mkdir -p $(B)/corpus/$*
	@$< -max_total_time=$(FUZZ_SECONDS) -timeout=20 $(FUZZ_FLAGS_$*) -artifact_prefix=$(B)/$*- \
	    $(addprefix -dict=,$(wildcard tests/fuzz/$*.dict)) $(B)/corpus/$* $(wildcard tests/fuzz/seeds/$*) \
	    >$(B)/$*.log 2>&1 || { tail -n 80 $(B)/$*.log; exit 1; }
	@echo "$*: $$(grep DONE $(B)/$*.log)"
