name: wheels

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v6
        with:
          name: dist-source
          path: dist/*.tar.gz

  # Each runner builds for its own architecture, from the sdist. Linux builds glibc and musl wheels.
  # Each wheel is tested, and its kernels are benchmarked: see [tool.cibuildwheel] in pyproject.toml.
  wheels:
    needs: sdist
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-26-intel, macos-26, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: dist-source
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - run: pip install "cibuildwheel>=4.4,<5"
      - run: cibuildwheel --output-dir wheelhouse bluesane-*.tar.gz
        shell: bash
      - uses: actions/upload-artifact@v6
        with:
          name: dist-${{ matrix.os }}
          path: wheelhouse/*.whl
