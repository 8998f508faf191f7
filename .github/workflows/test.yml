name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  unix:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: make demo
      - run: make test

  promises:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          # The test builds earlier releases from the history.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v3
        with:
          micromamba-binary-path: ${{ runner.temp }}/micromamba/micromamba
          init-shell: none
      - run: echo "$RUNNER_TEMP/micromamba" >>"$GITHUB_PATH"
      - run: make tools peers PEERS="$RUNNER_TEMP/peers"
      - run: |
          "$RUNNER_TEMP/peers/bin/python" -m pytest -q tests/peers/test_promises.py

  windows:
    runs-on: windows-latest
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: vcpkg install zlib:x64-windows-static-md
      - run: >
          cmake -S . -B build -DWEIGHTMAP_TESTS=ON -DVCPKG_TARGET_TRIPLET=x64-windows-static-md
          --toolchain "$env:VCPKG_INSTALLATION_ROOT/scripts/buildsystems/vcpkg.cmake"
      - run: cmake --build build --config Release --parallel
      - run: ctest --test-dir build --build-config Release --output-on-failure
      - run: python -m pip install -r tests/requirements.txt
      - run: python -m pytest -q tests/cli/test_corpus.py
        env:
          WEIGHTMAP_PROGRAM: "'${{ github.workspace }}/build/Release/weightmap.exe'"
