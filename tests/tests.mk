# The test tiers. `make test` runs them, and `make test-sanitizers` runs them again under the sanitizers. Each can also
# run alone, with VARIANT=.
# PYTEST_FLAGS reaches pytest, as in: make test-system PYTEST_FLAGS='-k restart'

PACKAGES += check python3-pytest python3-pytest-xdist python3-protobuf protobuf-compiler iproute2 openssl
.PHONY: test test-sanitizers test-unit test-system test-programs test-demo soak soak-budgets
# Tests spend much of their time waiting for deadlines, so more run at once than there are cores.
TEST_JOBS ?= 4

# A Check suite is one file that defines suite(); see support/check_main.c.
CHECK_PROGRAMS := $(patsubst %.c,$(B)/%,$(wildcard tests/unit/test_*.c tests/sim/test_*.c))
$(CHECK_PROGRAMS): $(B)/%: $(B)/obj/%.o $(call objects,$(wildcard tests/support/check_*.c)) $(INTERNAL)
	$(call say,LD) $(LINK) -o $@ $(filter %.o,$^) $(INTERNAL) $(CLIENT_LIBS) $(DAEMON_LIBS) $$($(PKG_CONFIG) --libs check)
$(B)/tests/unit/test_cost: $(call objects,tests/support/walk.c)

# Each C file beside the system tests is a worker that they start. It sees the library as a user's program does.
SYSTEM_PROGRAMS := $(patsubst tests/system/%.c,$(B)/tests/%,$(wildcard tests/system/*.c))
$(SYSTEM_PROGRAMS): $(B)/tests/%: $(B)/obj/tests/system/%.o $(SHARED)
	$(call say,LD) $(LINK_PUBLIC) -lz

$(GEN)/proto/coord_pb2.py: $(SCHEMAS)
	$(call say,PROTOC) protoc --python_out=$(GEN) $(SCHEMAS)

PYTEST = COORD_BUILD=$(abspath $(B)) PYTHONPATH=$(abspath $(GEN)):$(abspath tests/support) $(PYTHON) -m pytest \
    -q -p no:cacheprovider $(PYTEST_FLAGS)

test-programs: all build/data/test.csv $(SYSTEM_PROGRAMS) $(GEN)/proto/coord_pb2.py

# $1, if given, goes before the program.
run_suite = @$1 $< >$<.log 2>&1 && echo "  PASS $< ($$(grep -o 'Checks: [0-9]*' $<.log))" || { cat $<.log; exit 1; }

test-unit: $(CHECK_PROGRAMS:%=%.run)
$(CHECK_PROGRAMS:%=%.run): %.run: %
	$(call run_suite)

test-system: test-programs
	$(PYTEST) -n $(TEST_JOBS) tests/system

# The chaos test at length: 10,000 faults of every kind, in eight series side by side. VARIANT=asan looks for leaks too.
SOAK_FAULTS ?= 10000
soak: test-programs
	CHAOS_FAULTS=$(SOAK_FAULTS) $(PYTEST) -n 8 tests/system/test_chaos.py

soak-budgets: test-programs
	SOAK_SECONDS=600 $(PYTEST) -s tests/system/test_budgets_soak.py

test-demo: all build/data/train.csv build/data/test.csv
	@$(MAKE) -s demo | awk '{ print } END { exit !($$2 == "accuracy" && $$3 >= 0.835) }'

test:
	$(MAKE) test-unit test-system test-demo

test-sanitizers:
	$(MAKE) VARIANT=asan test-unit test-system
	$(MAKE) test-tsan
