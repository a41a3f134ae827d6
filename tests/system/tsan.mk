# `make test-tsan` runs, under ThreadSanitizer, the tests in which the library's threads have most to do with each other.

TSAN_TESTS += $(patsubst %,tests/system/test_%.py,groups messages faults outage read_ahead requests)
.PHONY: test-tsan tsan-tests

test-tsan:
	$(MAKE) VARIANT=tsan tsan-tests

# The test left out measures processor time, which means little under this sanitizer.
tsan-tests: test-programs
	$(PYTEST) $(TSAN_TESTS) --deselect tests/system/test_faults.py::test_a_rank_that_computes
