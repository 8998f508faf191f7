# The front door. CMake does the building; each target sets up what it needs.

JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
PEERS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/weightmap/peers
CMAKE_FLAGS ?=
MAKEFLAGS += --no-print-directory

BUILD_PACKAGES = gcc libc6-dev cmake zlib1g-dev
TEST_PACKAGES = $(BUILD_PACKAGES) g++ python3-dev python3-venv ca-certificates libcurl4-openssl-dev
WINDOWS_PACKAGES = gcc-mingw-w64-x86-64 g++-mingw-w64-x86-64 libz-mingw-w64-dev wine wine64
CLANG_PACKAGES = $(TEST_PACKAGES) clang libclang-rt-dev lld llvm
PEER_PACKAGES = nginx-light openssl chromium groff-base fish zsh git pkg-config mesa-vulkan-drivers \
	bindgen clang rustc
LINT_PACKAGES = git clang-format clang-tidy gcc-aarch64-linux-gnu libc6-dev-arm64-cross
ARM_PACKAGES = qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
# Those that ask something of the system: its files, paths, console, sockets or settings.
UNDER_WINE ?= -k 'not corpus_survives' $(patsubst %,tests/cli/test_%.py,accidents checking convert \
	corpus finding get guard leftovers pipelines refs sidecars text_files usage)
REMOTE_UNDER_WINE ?= -k 'not corpus' $(patsubst %,tests/remote/test_%.py,aws_settings http hub_cache jobs)
# MACOS=x86_64 builds for the other kind of Mac.
MACOS ?= aarch64
# What runs under qemu. EMULATED=tests/cli takes some minutes more.
EMULATED ?= tests/cli/test_corpus.py tests/cli/test_round_trips.py

# Some tests wait, as for a retry, so there is a worker to spare.
PYTEST = .venv/bin/python -m pytest -q -n $$(($(JOBS) + 1)) --dist worksteal
# release-check also runs the C tests with this label.
C_TESTS = --label-exclude porting
CTEST = ctest --output-on-failure --no-tests=error -j $(JOBS) $(C_TESTS) --test-dir
configure = cmake -S . -B $(1) --log-level=WARNING -DCMAKE_RULE_MESSAGES=OFF \
	-DCMAKE_TARGET_MESSAGES=OFF $(CMAKE_FLAGS) $(2)
# $(call build,FOLDER,OPTIONS)
build = $(configure) && cmake --build $(1) -j $(JOBS)
# Builds that are only for tests take half the time with this. release-check has what is shipped.
OPTIMISATION ?= -O1
FOR_TESTS = -DWEIGHTMAP_TESTS=ON -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS='$(strip $(OPTIMISATION) $(1))'

# $(call together,COMMAND,COMMAND) runs both at once, and fails if either does.
together = $(1) & $(2); status=$$?; wait $$! && exit $$status

# $(call make_wheel,FOLDER,OPTIONS)
make_wheel = rm -rf $(1)/dist && CMAKE_ARGS="$(CMAKE_FLAGS) $(2)" CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) \
	.venv/bin/python -m pip wheel -q . --no-deps --no-build-isolation \
	--config-settings build-dir=$(1) -w $(1)/dist
install_wheel = $(1)/bin/python -m pip install -q --no-deps --force-reinstall build-wheel/dist/*.whl

.PHONY: all demo test test-peers test-windows test-aarch64 test-s390x test-i686 release-check
.PHONY: programs-sanitized programs-threads programs-windows programs-aarch64
.PHONY: macos dist test-sanitized test-threads fuzz abi lint bench clean tools wheel fetch-peers peers packages

all:
	$(call build,build)

demo:
	@scripts/need $(BUILD_PACKAGES)
	@$(MAKE) all
	build/weightmap layers examples/tiny-moe
	build/weightmap convert examples/tiny-llama -o build/tiny-plain.gguf --quant q4_0 --imatrix none --force
	build/weightmap convert examples/tiny-llama -o build/tiny.gguf --quant q4_0 --force
	build/weightmap eval examples/tiny-llama build/tiny-plain.gguf build/tiny.gguf

# What all the targets of .ci/run would install, at once.
packages:
	@scripts/need $(CLANG_PACKAGES) $(WINDOWS_PACKAGES) $(PEER_PACKAGES) $(LINT_PACKAGES) \
		$(ARM_PACKAGES) abigail-tools

tools:
	@scripts/need $(TEST_PACKAGES)
	$(call build,build,-DWEIGHTMAP_TESTS=ON)

.venv/ready: tests/requirements.txt
	@scripts/need $(TEST_PACKAGES)
	python3 -m venv .venv
	.venv/bin/python -m pip install -q -r tests/requirements.txt
	@touch $@

# For the tests. It takes the library and the program from build/.
wheel: tools .venv/ready
	$(call make_wheel,build-wheel,-DWEIGHTMAP_PREBUILT=$(CURDIR)/build)
	$(call install_wheel,.venv)

# The wheel, with the oldest manylinux tag that this system's C library allows. It has no library
# to bring along, so nothing is patched.
dist: .venv/ready
	$(call make_wheel,build-dist)
	.venv/bin/python -m pip install -q auditwheel
	rm -rf build-dist/manylinux
	.venv/bin/auditwheel repair --patcher none -w build-dist/manylinux build-dist/dist/*.whl

test:
	@scripts/need $(TEST_PACKAGES)
	@$(call together,$(MAKE) .venv/ready,$(MAKE) tools)
	@$(call together,$(MAKE) -o tools wheel,$(CTEST) build)
	$(PYTEST) tests/cli tests/remote tests/python

fetch-peers:
	scripts/make-peers $(PEERS)

peers: wheel fetch-peers
	$(call install_wheel,$(PEERS))

test-peers: peers
	@scripts/need $(PEER_PACKAGES)
	$(PEERS)/bin/python -m pytest -q -n $(JOBS) --dist loadfile tests/peers

WINDOWS_LINKAGE = -DWEIGHTMAP_STATIC_ONLY=ON
programs-windows:
	@scripts/need $(WINDOWS_PACKAGES)
	$(call build,build-win,$(call FOR_TESTS) $(WINDOWS_LINKAGE) --toolchain cmake/mingw-w64.cmake)

test-windows: programs-windows .venv/ready
	scripts/with-wine $(CTEST) build-win
	WEIGHTMAP_PROGRAM="wine $(CURDIR)/build-win/weightmap.exe" scripts/with-wine $(PYTEST) $(UNDER_WINE)
	scripts/windows-libcurl build-win/libcurl
	cp build-win/weightmap.exe build-win/libcurl
	WEIGHTMAP_PROGRAM="wine $(CURDIR)/build-win/libcurl/weightmap.exe" \
		scripts/with-wine $(PYTEST) $(REMOTE_UNDER_WINE)

# $(call cross_build,TARGET,DEBIAN'S NAME FOR IT)
define cross_build
	@scripts/need qemu-user gcc-$(1)-linux-gnu libc6-dev-$(2)-cross
	scripts/foreign-zlib $(2) build-$(1)/zlib
	$(call build,build-$(1),$(call FOR_TESTS) -DTARGET=$(1) --toolchain cmake/cross-linux.cmake)
endef

# $(call emulate,TARGET,C TESTS)
define emulate
	$(CTEST) build-$(1) -R '$(2)'
	WEIGHTMAP_PROGRAM="qemu-$(subst i686,i386,$(1)) $(CURDIR)/build-$(1)/weightmap" $(PYTEST) $(EMULATED)
endef

programs-aarch64:
	$(call cross_build,aarch64,arm64)

test-aarch64: programs-aarch64 .venv/ready
	$(call emulate,aarch64,.)

test-s390x: .venv/ready
	$(call cross_build,s390x,s390x)
	$(call emulate,s390x,json|text|kernels)

test-i686: .venv/ready
	$(call cross_build,i686,i386)
	$(call emulate,i686,json|text|files)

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
	CC=clang CXX=clang++ $(call configure,$(1),-DWEIGHTMAP_SANITIZE=$(subst +,$(comma),$(2)) $(3))
	scripts/fixed-layout cmake --build $(1) -j $(JOBS)
endef
# It also counts edges, so that the fuzzers' short pass needs no build of its own.
EDGES = -fsanitize-coverage=inline-8bit-counters,pc-table
# lld links such large programs sooner, and without relocations each of them starts sooner.
ASAN_LINKING = -DCMAKE_EXE_LINKER_FLAGS='-fuse-ld=lld -no-pie'

programs-sanitized:
	$(call sanitized,build-asan,address+undefined,$(call FOR_TESTS,$(EDGES)) $(ASAN_LINKING) \
		-DWEIGHTMAP_COVERAGE=ON) --target all fuzzer

test-sanitized fuzz: export LLVM_PROFILE_FILE = $(CURDIR)/build-asan/counts/%4m.profraw
test-sanitized: programs-sanitized .venv/ready
	rm -rf build-asan/counts
	scripts/fixed-layout $(CTEST) build-asan
	WEIGHTMAP_PROGRAM=$(CURDIR)/build-asan/weightmap \
		scripts/fixed-layout $(PYTEST) tests/cli tests/remote
	scripts/check-coverage build-asan

THREADED = threads reading writing writer layouts ring
programs-threads:
	$(call sanitized,build-tsan,thread,$(call FOR_TESTS)) --target $(THREADED:%=test_%)

test-threads: programs-threads
	scripts/fixed-layout $(CTEST) build-tsan -R '^test_($(subst $() ,|,$(THREADED)))$$'

# FOR=300 runs each target for so many seconds, and ONLY then names some of them.
ifdef FOR
fuzz:
	$(call sanitized,build-fuzz,address+undefined+fuzzer-no-link,$(call FOR_TESTS)) --target fuzzer
	scripts/fixed-layout python3 fuzz/drive.py build-fuzz $(FOR) $(ONLY)
else
fuzz: programs-sanitized
	scripts/fixed-layout python3 fuzz/drive.py build-asan
endif

abi:
	@scripts/need $(BUILD_PACKAGES) python3 abigail-tools
	scripts/check-abi

# What only packaging or porting can break.
release-check: C_TESTS = --label-regex porting
release-check: peers dist macos
	@scripts/need $(PEER_PACKAGES) dpkg-dev file
	$(CTEST) build
	$(MAKE) test-windows test-aarch64 test-s390x test-i686 OPTIMISATION='-O3 -DNDEBUG' C_TESTS= \
		WINDOWS_LINKAGE=-DWEIGHTMAP_STATIC_ONLY=OFF UNDER_WINE=tests/cli REMOTE_UNDER_WINE=tests/remote
	$(PEERS)/bin/python -m pytest -q -n $(JOBS) tests/release

lint: peers
	@scripts/need $(LINT_PACKAGES) $(WINDOWS_PACKAGES)
	.venv/bin/python -m pip install -q ruff
	scripts/lint $(PEERS)

bench: peers
	@scripts/need nginx-light curl fortunes openssl
	$(PEERS)/bin/python -m pip install -q -r bench/requirements.txt
	$(PEERS)/bin/python -m pip install -q --no-deps --upgrade --target $(PEERS)/gptq \
		-r bench/gptq-requirements.txt
	PYTHONPATH=tests $(PEERS)/bin/python bench/run.py $(ONLY)

clean:
	rm -rf build build-* .venv

comma = ,
