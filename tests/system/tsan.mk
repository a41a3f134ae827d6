# `make test-tsan` runs, under ThreadSanitizer, the tests in which threads have most to do with each other.

TSAN_TESTS += $(patsubst %,tests/system/test_%.py,groups messages faults outage read_ahead requests planning)
TSAN_TESTS += tests/system/test_backup.py::test_jobs_follow_the_daemon_to_another_host_of_its_name
.PHONY: test-tsan tsan-tests

test-tsan:
	$(MAKE) VARIANT=tsan tsan-tests

# The tests left out measure processor time and count threads, both of which this sanitizer adds to.
tsan-tests: test-programs
	$(PYTEST) $(TSAN_TESTS) --deselect tests/system/test_faults.py::test_a_rank_that_computes \
	    --deselect tests/system/test_planning.py::test_other_jobs_run
