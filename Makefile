# Everything is built under build/. A folder with targets of its own keeps them in a *.mk file, included below; such a
# file may add to PACKAGES, PROGRAMS, TEST_PROGRAMS and LINT_FLAGS, and hang prerequisites on install, lint and bench.

VERSION := 0.3.0
SOVERSION := 1

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share

CFLAGS ?= -O2 -g
OBJCOPY ?= objcopy
PKG_CONFIG ?= pkg-config
# Debian's interpreter, which sees the modules that `make deps` installs.
PYTHON ?= /usr/bin/python3

# VARIANT=asan or tsan builds the same tree under a sanitizer, in build/VARIANT.
B := build$(VARIANT:%=/%)
GEN := build/gen
SANITIZE_asan := -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
SANITIZE_tsan := -O1 -fsanitize=thread

# `make deps demo` must finish installing before it compiles, so goals run in order when deps is among them.
ifneq ($(filter deps,$(MAKECMDGOALS)),)
ifneq ($(filter-out deps,$(MAKECMDGOALS)),)
IN_ORDER := yes
endif
endif
ifdef IN_ORDER
.PHONY: $(MAKECMDGOALS)
deps:
	@$(MAKE) --no-print-directory deps
	@$(MAKE) --no-print-directory $(filter-out deps,$(MAKECMDGOALS))
$(filter-out deps,$(MAKECMDGOALS)): deps
	@:
else

ifndef OUTER_MAKE
export OUTER_MAKE := yes
MAKEFLAGS += -j$(shell nproc)
endif
# A benchmark needs the machine to itself.
ifneq ($(filter bench,$(MAKECMDGOALS)),)
.NOTPARALLEL:
endif
MAKEFLAGS += --no-builtin-rules --no-print-directory
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all deps install clean lint bench

PACKAGES := gcc libc6-dev pkg-config protobuf-c-compiler libprotobuf-c-dev libevent-dev libsystemd-dev libsqlite3-dev \
    libssl-dev libinih-dev libjansson-dev uthash-dev zlib1g-dev libzstd-dev

OUR_CPPFLAGS := -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -DCOORD_VERSION='"$(VERSION)"' -I. -Iclient/include -isystem $(GEN)
# No contraction into fused multiply-adds: results must not depend on the processor.
OUR_CFLAGS := -std=c11 -Wall -Wextra $(if $(WERROR),-Werror) -fPIC -fno-semantic-interposition -ffp-contract=off -pthread
COMPILE = $(CC) $(OUR_CPPFLAGS) $(CPPFLAGS) $(OUR_CFLAGS) $(CFLAGS) $(SANITIZE_$(VARIANT))
LINK = $(CC) $(CFLAGS) $(SANITIZE_$(VARIANT)) $(LDFLAGS) -pthread -Wl,--as-needed
# V=1 shows whole commands.
say = $(if $(V),,@echo '  $1 $@';) mkdir -p $(@D);

CLIENT_LIBS := -lprotobuf-c -lssl -lcrypto -lz -lzstd -lm
DAEMON_LIBS := -levent_extra -levent_openssl -levent_core -lsystemd -lsqlite3 -linih -ljansson -lprotobuf-c -lssl -lcrypto

objects = $(patsubst %.c,$(B)/obj/%.o,$1)
SCHEMAS := $(wildcard proto/*.proto)
GENERATED := $(SCHEMAS:%.proto=$(GEN)/%.pb-c.c)
# Apart from the rest of proto/, since the client library does not link Jansson.
JSON_OBJECT := $(call objects,proto/base/json.c)
PROTO_OBJECTS := $(call objects,$(filter-out proto/base/json.c,$(wildcard proto/*.c proto/base/*.c)) $(GENERATED))
LIBRARY_FOLDERS := base link collective message input session worker group reader recovery shared training
CLIENT_OBJECTS := $(call objects,$(wildcard $(patsubst %,client/%/*.c,$(LIBRARY_FOLDERS))))
DAEMON_OBJECTS := $(call objects,$(filter-out daemon/main.c,$(wildcard daemon/*.c daemon/*/*.c daemon/*/*/*.c)))
# All our code with its inner symbols visible, for our own programs and tests.
INTERNAL := $(B)/obj/internal.a
SHARED := $(B)/lib/libcoordclient.so
STATIC := $(B)/lib/libcoordclient.a
# Links a program that uses only the public header; it finds the library both here and once installed.
LINK_PUBLIC = $(LINK) -o $@ $(filter %.o,$^) -L$(B)/lib -lcoordclient -Wl,-rpath,'$$ORIGIN/../lib' -lm

PROGRAMS := $(B)/bin/coordinatord $(B)/bin/coordctl

$(GENERATED) &: $(SCHEMAS)
	$(call say,PROTOC) protoc-c --c_out=$(GEN) $(SCHEMAS)

$(B)/obj/%.o: %.c $(GENERATED)
	$(call say,CC) $(COMPILE) -MMD -MP -c -o $@ $<

$(INTERNAL): $(PROTO_OBJECTS) $(JSON_OBJECT) $(CLIENT_OBJECTS) $(DAEMON_OBJECTS)
	$(call say,AR) rm -f $@; $(AR) qcs $@ $^

$(B)/bin/coordinatord: $(call objects,daemon/main.c) $(DAEMON_OBJECTS) $(PROTO_OBJECTS) $(JSON_OBJECT)
	$(call say,LD) $(LINK) -o $@ $^ $(DAEMON_LIBS)

$(B)/bin/coordctl: $(call objects,$(wildcard client/coordctl/*.c)) $(INTERNAL)
	$(call say,LD) $(LINK) -o $@ $^ $(CLIENT_LIBS) -ljansson

# Never unloaded: a name's look-up may outlast its group, and OpenSSL keeps a pointer to a function of ours.
$(SHARED).$(SOVERSION): $(CLIENT_OBJECTS) $(PROTO_OBJECTS) client/coordclient.map
	$(call say,LD) $(LINK) -shared -Wl,-soname,$(@F),--version-script=client/coordclient.map,-z,defs,-z,nodelete -o $@ \
	    $(filter %.o,$^) $(CLIENT_LIBS)

$(SHARED): $(SHARED).$(SOVERSION)
	$(call say,LN) ln -sf $(<F) $@

# One object in which only coord_* is global, so that our inner names cannot collide with a program's.
$(STATIC): $(CLIENT_OBJECTS) $(PROTO_OBJECTS)
	$(call say,AR) $(CC) -r -nostdlib -o $(B)/obj/coordclient.o $^ && \
	    $(OBJCOPY) --wildcard --keep-global-symbol='coord_*' $(B)/obj/coordclient.o && \
	    rm -f $@ && $(AR) qcs $@ $(B)/obj/coordclient.o

include $(sort $(wildcard client/*/*.mk daemon/*/*.mk conf/*.mk conf/*/*.mk docs/*.mk docs/*/*.mk tests/*.mk tests/*/*.mk))
-include $(shell find $(B)/obj -name '*.d' 2>/dev/null)

all: $(PROGRAMS) $(SHARED) $(STATIC)

deps:
	@tests/support/install-packages $(sort $(PACKAGES))

clean:
	rm -rf build

endif
