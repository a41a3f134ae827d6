# `make test-arm` builds the library for 64-bit Arm under build/arm/, and runs the suites of its links and collectives
# under qemu. `make arm-tools` fetches what that needs, and can be made ahead of it.

ARM_TREE = $(PEERS)/arm
# Unpacked, not installed: the compiler conflicts with gcc-multilib, and the libraries need dpkg --add-architecture.
ARM_COMPILER := gcc-12-aarch64-linux-gnu cpp-12-aarch64-linux-gnu binutils-aarch64-linux-gnu libgcc-12-dev-arm64-cross
ARM_LIBRARIES := libc6 libc6-dev linux-libc-dev libgcc-s1 libprotobuf-c1 libprotobuf-c-dev libssl3 libssl-dev zlib1g \
    zlib1g-dev libzstd1 libzstd-dev uthash-dev check libsubunit0 libsubunit-dev
.PHONY: test-arm arm-tools arm-tests

arm-tools:
	@tests/support/install-packages qemu-user
	@tests/arm/unpack-tools $(ARM_TREE) $(ARM_COMPILER) $(ARM_LIBRARIES:%=%:arm64)

# The longest come first, so that the cores finish together.
ARM_SUITES := collectives team_faults narrow between_nodes link kernels schedule
ARM_HOST = $(ARM_TREE)/host/usr

test-arm: arm-tools
	@LD_LIBRARY_PATH=$(ARM_HOST)/lib/$$($(CC) -print-multiarch) $(MAKE) VARIANT=arm WERROR=1 CFLAGS=-O2 \
	    CC='$(ARM_HOST)/bin/aarch64-linux-gnu-gcc-12 --sysroot=$(ARM_TREE)/target' arm-tests

ifeq ($(VARIANT),arm)
ARM_PROGRAMS := $(ARM_SUITES:%=$(B)/test_%)
arm-tests: $(SHARED) $(ARM_PROGRAMS:%=%.run)

$(ARM_PROGRAMS): $(B)/%: $(B)/obj/tests/unit/%.o $(call objects,$(wildcard tests/support/check_*.c)) $(CLIENT_OBJECTS) \
    $(PROTO_OBJECTS)
	$(call say,LD) $(LINK) -o $@ $^ $(CLIENT_LIBS) -lcheck_pic -lsubunit

# This processor has only the first version of 64-bit Arm. Test cases tagged "native" say why they are left out.
$(ARM_PROGRAMS:%=%.run): %.run: %
	$(call run_suite,CK_EXCLUDE_TAGS=native qemu-aarch64 -cpu cortex-a72 -L $(ARM_TREE)/target)
endif
