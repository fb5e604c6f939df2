name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install the AArch64 emulator and linker
        run: |
          sudo apt-get update
          sudo apt-get install --yes qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
      - run: .ci/run

  others:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install --editable ".[test]"
      - run: python -m pytest --numprocesses auto --dist worksteal --quiet
      - name: Link exported kernels
        if: runner.os == 'Windows'
        shell: bash
        run: |
          python -m tests.compiler.linked.export build/windows
          gcc -Wall -Werror -Ibuild/windows tests/compiler/linked/main.c build/windows/*.o -o build/windows/main.exe
          build/windows/main.exe
