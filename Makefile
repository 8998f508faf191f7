# The front door. CMake does the building; each target sets up what it needs.

JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
PEERS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/weightmap/peers
CMAKE_FLAGS ?=
MAKEFLAGS += --no-print-directory

BUILD_PACKAGES = gcc libc6-dev cmake zlib1g-dev
TEST_PACKAGES = $(BUILD_PACKAGES) g++ python3-dev python3-venv ca-certificates libcurl4-openssl-dev
WINDOWS_PACKAGES = gcc-mingw-w64-x86-64 g++-mingw-w64-x86-64 libz-mingw-w64-dev wine wine64
CLANG_PACKAGES = $(TEST_PACKAGES) clang libclang-rt-dev llvm
PEER_PACKAGES = nginx-light openssl chromium groff-base fish zsh git pkg-config dpkg-dev file \
	mesa-vulkan-drivers
LINT_PACKAGES = git clang-format clang-tidy gcc-aarch64-linux-gnu libc6-dev-arm64-cross
CROSS_PACKAGES = qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross gcc-s390x-linux-gnu \
	libc6-dev-s390x-cross gcc-i686-linux-gnu libc6-dev-i386-cross
# These tests are about what is in a file, and ask nothing of the system. NOT_UNDER_WINE= runs them.
NOT_UNDER_WINE ?= card choosing_types config ggml heads model_settings pickle pickled_values \
	projectors quantised repacking schemes shortening special_tokens stacks tokenizers translating \
	typing vocabularies way_back
# MACOS=x86_64 builds for the other kind of Mac.
MACOS ?= aarch64
# What runs under qemu. EMULATED=tests/cli takes some minutes more.
EMULATED ?= tests/cli/test_corpus.py tests/cli/test_round_trips.py

PYTEST = .venv/bin/python -m pytest -q -n $(JOBS)
CTEST = ctest --output-on-failure --no-tests=error -j $(JOBS) --test-dir
# $(call build,FOLDER,OPTIONS)
build = cmake -S . -B $(1) --log-level=WARNING $(CMAKE_FLAGS) $(2) && cmake --build $(1) -j $(JOBS)

install_wheel = $(1)/bin/python -m pip install -q --no-deps --force-reinstall build-wheel/dist/*.whl

.PHONY: all demo test test-peers test-windows test-cross test-aarch64 test-s390x test-i686
.PHONY: macos dist test-sanitized test-threads fuzz abi lint bench clean tools wheel fetch-peers peers packages

all:
	$(call build,build)

demo:
	@scripts/need $(BUILD_PACKAGES)
	@$(MAKE) all
	build/weightmap layers examples/tiny-moe

# What all the targets of .ci/run would install, at once.
packages:
	@scripts/need $(CLANG_PACKAGES) $(WINDOWS_PACKAGES) $(PEER_PACKAGES) $(LINT_PACKAGES) \
		$(CROSS_PACKAGES) abigail-tools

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

# The wheel, with the oldest manylinux tag that this system's C library allows. It has no library
# to bring along, so nothing is patched.
dist: wheel
	.venv/bin/python -m pip install -q auditwheel
	rm -rf build-wheel/manylinux
	.venv/bin/auditwheel repair --patcher none -w build-wheel/manylinux build-wheel/dist/*.whl

test: tools wheel
	$(CTEST) build
	$(PYTEST) tests/cli tests/remote tests/python

fetch-peers:
	scripts/make-peers $(PEERS)

peers: wheel fetch-peers
	$(call install_wheel,$(PEERS))

test-peers: tools peers dist test-windows
	@scripts/need $(PEER_PACKAGES)
	$(PEERS)/bin/python -m pytest -q -n $(JOBS) --dist loadfile tests/peers

test-windows: .venv/ready
	@scripts/need $(WINDOWS_PACKAGES)
	$(call build,build-win,-DWEIGHTMAP_TESTS=ON --toolchain cmake/mingw-w64.cmake)
	scripts/with-wine $(CTEST) build-win
	WEIGHTMAP_PROGRAM="wine $(CURDIR)/build-win/weightmap.exe" scripts/with-wine $(PYTEST) tests/cli \
		$(NOT_UNDER_WINE:%=--ignore=tests/cli/test_%.py)
	scripts/windows-libcurl build-win/remote
	cp build-win/weightmap.exe build-win/remote
	WEIGHTMAP_PROGRAM="wine $(CURDIR)/build-win/remote/weightmap.exe" \
		scripts/with-wine $(PYTEST) tests/remote $(if $(NOT_UNDER_WINE),-k 'not corpus and not fetch_once')

test-cross: test-aarch64 test-s390x test-i686

# $(call cross,TARGET,DEBIAN'S NAME FOR IT,C TESTS)
define cross
	@scripts/need qemu-user gcc-$(1)-linux-gnu libc6-dev-$(2)-cross
	scripts/foreign-zlib $(2) build-$(1)/zlib
	$(call build,build-$(1),-DWEIGHTMAP_TESTS=ON -DTARGET=$(1) --toolchain cmake/cross-linux.cmake)
	$(CTEST) build-$(1) -R '$(3)'
	WEIGHTMAP_PROGRAM="qemu-$(subst i686,i386,$(1)) $(CURDIR)/build-$(1)/weightmap" $(PYTEST) $(EMULATED)
endef

test-aarch64: .venv/ready
	$(call cross,aarch64,arm64,.)

test-s390x: .venv/ready
	$(call cross,s390x,s390x,json|text|kernels)

test-i686: .venv/ready
	$(call cross,i686,i386,json|text|files)

# It can only be built here, so it is not optimised.
macos: .venv/ready
	@scripts/need llvm
	.venv/bin/python -m pip install -q ziglang==0.17.1
	$(call build,build-macos-$(MACOS),-DCMAKE_BUILD_TYPE=None -DTARGET=$(MACOS) \
		-DCMAKE_C_FLAGS="-O0 -g0 -fno-sanitize=all" -DPYTHON=$(CURDIR)/.venv/bin/python \
		--toolchain cmake/zig-macos.cmake)

# $(call sanitized,FOLDER,SANITIZERS,OPTIONS)
define sanitized
	@scripts/need $(CLANG_PACKAGES)
	CC=clang CXX=clang++ cmake -S . -B $(1) --log-level=WARNING $(CMAKE_FLAGS) -DWEIGHTMAP_TESTS=ON \
		-DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS=-O1 -DWEIGHTMAP_SANITIZE=$(subst +,$(comma),$(2)) $(3)
	scripts/fixed-layout cmake --build $(1) -j $(JOBS)
endef

test-sanitized: export LLVM_PROFILE_FILE = $(CURDIR)/build-asan/counts/%4m.profraw
test-sanitized: .venv/ready
	$(call sanitized,build-asan,address+undefined,-DWEIGHTMAP_COVERAGE=ON)
	rm -rf build-asan/counts
	scripts/fixed-layout $(CTEST) build-asan
	WEIGHTMAP_PROGRAM=$(CURDIR)/build-asan/weightmap \
		scripts/fixed-layout $(PYTEST) tests/cli tests/remote
	scripts/check-coverage build-asan

test-threads:
	$(call sanitized,build-tsan,thread) --target test_threads test_reading test_writing test_layouts test_ring
	scripts/fixed-layout $(CTEST) build-tsan -R 'threads|reading|writing|layouts|test_ring'

# FOR=300 runs each target for so many seconds, and ONLY then names some of them.
fuzz:
	$(call sanitized,build-fuzz,address+undefined+fuzzer-no-link) --target fuzzers
	scripts/fixed-layout python3 fuzz/drive.py build-fuzz $(FOR) $(ONLY)

abi:
	@scripts/need $(BUILD_PACKAGES) python3 abigail-tools
	scripts/check-abi

lint: tools peers
	@scripts/need $(LINT_PACKAGES) $(WINDOWS_PACKAGES)
	.venv/bin/python -m pip install -q ruff
	scripts/lint $(PEERS)

bench: tools peers
	@scripts/need nginx-light curl fio fortunes openssl
	$(PEERS)/bin/python -m pip install -q -r bench/requirements.txt
	PYTHONPATH=tests $(PEERS)/bin/python bench/run.py $(ONLY)

clean:
	rm -rf build build-* .venv

comma = ,
