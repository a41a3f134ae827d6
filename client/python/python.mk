# `make python` lays out the package in build/python, for PYTHONPATH. `make wheel` writes a wheel to build/wheel.

PACKAGES += git python3-dev python3-numpy python3-pip python3-setuptools python3-venv python3-wheel
.PHONY: python wheel test-python lint-python

PYTHON_SOURCES := $(wildcard client/python/coordclient/*.py client/python/coordclient/*/*.py) client/python/coordclient/py.typed
PYTHON_PACKAGE := $(PYTHON_SOURCES:client/%=build/%) $(addprefix build/python/coordclient/,libcoordclient.so _native.abi3.so)
NATIVE_SOURCES := $(wildcard client/python/native/*.c)
PYTHON_HEADERS = -isystem $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')

$(call objects,$(NATIVE_SOURCES)) $(NATIVE_SOURCES:%.c=build/lint/%.ok): private OUR_CPPFLAGS += $(PYTHON_HEADERS)

build/python/coordclient/_native.abi3.so: $(call objects,$(NATIVE_SOURCES)) build/lib/libcoordclient.so
	$(call say,LD) $(LINK) -shared -o $@ $(filter %.o,$^) -Lbuild/lib -lcoordclient

build/python/coordclient/%: client/python/coordclient/%
	@mkdir -p $(@D); ln -sfr $< $@

build/python/coordclient/libcoordclient.so: build/lib/libcoordclient.so
	@mkdir -p $(@D); ln -sfr $< $@

python: $(PYTHON_PACKAGE)

wheel: $(SHARED)
	$(PYTHON) -m pip wheel -q --no-index --no-deps --no-build-isolation -w build/wheel client/python/

# The interpreter cannot load a library built for a sanitizer, so these run once.
test-python: test-programs python
	$(PYTEST) tests/python
test: test-python

lint-python:
	@$(if $(filter client/python/% client/examples/%,$(PYTHON_FILES)),mypy --config-file client/python/pyproject.toml \
	    --cache-dir build/mypy --no-error-summary client/python/coordclient client/python/setup.py \
	    $(wildcard client/examples/*.py))
lint: lint-python
