name: release

# Builds what a release offers, and leaves it as artifacts. Publishing is done by hand.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - if: runner.os == 'Windows'
        run: vcpkg install zlib:x64-windows-static-md
      - run: python -m pip install "cibuildwheel>=3,<4"
      - run: python -m cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.os }}
          path: dist/*.whl
          if-no-files-found: error

  source:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v6
        with:
          name: source
          path: dist/*.tar.gz
          if-no-files-found: error

  archives:
    strategy:
      fail-fast: false
      matrix:
        include:
          # The C library is the container's, so it stays old when runners are retired.
          - os: ubuntu-24.04
            container: ubuntu:22.04
            kinds: "TGZ;DEB"
            program: build/weightmap
          - os: ubuntu-24.04-arm
            container: ubuntu:22.04
            kinds: "TGZ;DEB"
            program: build/weightmap
          - os: macos-latest
            kinds: TGZ
            program: build/weightmap
            options: '"-DCMAKE_OSX_ARCHITECTURES=arm64;x86_64" -DCMAKE_OSX_DEPLOYMENT_TARGET=11.0'
          - os: windows-latest
            kinds: ZIP
            program: build/Release/weightmap.exe
            options: >-
              -DVCPKG_TARGET_TRIPLET=x64-windows-static-md
              --toolchain "$VCPKG_INSTALLATION_ROOT/scripts/buildsystems/vcpkg.cmake"
    runs-on: ${{ matrix.os }}
    container: ${{ matrix.container }}
    defaults:
      run:
        shell: bash
    steps:
      - if: matrix.container
        run: |
          apt-get update
          apt-get install -y --no-install-recommends build-essential ca-certificates cmake file zlib1g-dev
        env:
          DEBIAN_FRONTEND: noninteractive
      - uses: actions/checkout@v6
      - if: runner.os == 'Windows'
        run: vcpkg install zlib:x64-windows-static-md
      - run: cmake -S . -B build -DCMAKE_REQUIRE_FIND_PACKAGE_ZLIB=ON ${{ matrix.options }}
      - run: cmake --build build --config Release --parallel 4
      - run: ${{ matrix.program }} convert tests/models/llama -o model.gguf --quant q8_0
      - if: runner.os == 'Windows'
        run: PATH="$PATH:$(cygpath "$CONDA")/Scripts" scripts/windows-libcurl build/libcurl
      - run: cpack --config build/CPackConfig.cmake -C Release -G "${{ matrix.kinds }}" -B dist
      - uses: actions/upload-artifact@v6
        with:
          name: archive-${{ matrix.os }}
          path: dist/weightmap*
          if-no-files-found: error
