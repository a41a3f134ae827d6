# `make test-compat` runs each earlier release's real programs with this tree's. It builds them from the git history,
# under build/releases/, so it needs a full clone. Add each release's commit here.
RELEASED_COMMITS := 70ce852 33b9469

.PHONY: test-compat compat-releases
RELEASE_TREES := $(RELEASED_COMMITS:%=build/releases/%)

compat-releases: $(RELEASE_TREES:%=%/built)

# They are compiled without optimisation, to save time.
build/releases/%/built:
	@git cat-file -e '$*^{commit}' || { echo 'Release $* is not in this clone; try git fetch --unshallow' >&2; exit 1; }
	$(call say,GIT) git archive $* | tar -x -C $(@D)
	@$(MAKE) -s -C $(@D) VARIANT= WERROR= CFLAGS=-O0 all python build/tests/survivor >/dev/null
	@$(CC) -pthread -o $(@D)/build/tests/survivor-static $(@D)/build/obj/tests/system/survivor.o \
	    $(@D)/build/lib/libcoordclient.a $(CLIENT_LIBS)
	@touch $@

test-compat: compat-releases all $(B)/tests/survivor $(B)/tests/messenger $(GEN)/proto/coord_pb2.py
	COORD_RELEASES='$(abspath $(RELEASE_TREES))' $(PYTEST) -n $(TEST_JOBS) tests/compat
