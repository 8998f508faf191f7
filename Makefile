# The front door. CMake does the building; each target sets up what it needs.

JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
PEERS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/weightmap/peers
CMAKE_FLAGS ?=
MAKEFLAGS += --no-print-directory

BUILD_PACKAGES = gcc libc6-dev cmake zlib1g-dev
TEST_PACKAGES = $(BUILD_PACKAGES) g++ python3-dev python3-venv ca-certificates libcurl4-openssl-dev
WINDOWS_PACKAGES = gcc-mingw-w64-x86-64 g++-mingw-w64-x86-64 libz-mingw-w64-dev wine wine64

PYTEST = .venv/bin/python -m pytest -q
CTEST = ctest --output-on-failure --no-tests=error -j $(JOBS) --test-dir
# $(call build,FOLDER,OPTIONS)
build = cmake -S . -B $(1) --log-level=WARNING $(CMAKE_FLAGS) $(2) && cmake --build $(1) -j $(JOBS)

install_wheel = $(1)/bin/python -m pip install -q --no-deps --force-reinstall build-wheel/dist/*.whl

.PHONY: all demo test test-peers test-windows test-sanitized lint bench clean tools wheel peers

all:
	$(call build,build)

demo:
	@scripts/need $(BUILD_PACKAGES)
	@$(MAKE) all
	build/weightmap layers examples/tiny-moe

tools:
	@scripts/need $(TEST_PACKAGES)
	$(call build,build,-DWEIGHTMAP_TESTS=ON)

.venv/ready: tests/requirements.txt
	@scripts/need $(TEST_PACKAGES)
	python3 -m venv .venv
	.venv/bin/python -m pip install -q -r tests/requirements.txt
	@touch $@

wheel: .venv/ready
	rm -rf build-wheel/dist
	CMAKE_ARGS="$(CMAKE_FLAGS)" CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) .venv/bin/python -m pip wheel -q . \
		--no-deps --no-build-isolation --config-settings build-dir=build-wheel -w build-wheel/dist
	$(call install_wheel,.venv)

test: tools wheel
	$(CTEST) build
	$(PYTEST) tests/cli tests/remote tests/python

peers: wheel
	scripts/make-peers $(PEERS)
	$(call install_wheel,$(PEERS))

test-peers: tools peers test-windows
	@scripts/need nginx-light openssl chromium groff-base fish zsh git
	$(PEERS)/bin/python -m pytest -q tests/peers

test-windows: .venv/ready
	@scripts/need $(WINDOWS_PACKAGES)
	$(call build,build-win,-DWEIGHTMAP_TESTS=ON --toolchain cmake/mingw-w64.cmake)
	scripts/with-wine $(CTEST) build-win
	WEIGHTMAP_PROGRAM="wine $(CURDIR)/build-win/weightmap.exe" scripts/with-wine $(PYTEST) tests/cli

test-sanitized: .venv/ready
	$(call build,build-asan,-DWEIGHTMAP_TESTS=ON -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS=-O1 -DWEIGHTMAP_SANITIZE=address$(comma)undefined)
	$(CTEST) build-asan
	WEIGHTMAP_PROGRAM=$(CURDIR)/build-asan/weightmap $(PYTEST) tests/cli tests/remote

lint: tools peers
	@scripts/need clang-format clang-tidy $(WINDOWS_PACKAGES)
	.venv/bin/python -m pip install -q ruff
	scripts/lint $(PEERS)

bench: tools peers
	@scripts/need nginx-light curl fio
	$(PEERS)/bin/python -m pip install -q -r bench/requirements.txt
	PYTHONPATH=tests $(PEERS)/bin/python bench/run.py $(ONLY)

clean:
	rm -rf build build-* .venv

comma = ,
