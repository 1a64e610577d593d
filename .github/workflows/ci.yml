name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      image: rust:1.95-bookworm
      # Some tests kill a build and wait for its processes to be reaped.
      options: --init
    steps:
      - uses: actions/checkout@v4
        with:
          # The API check compares with an earlier commit.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
      - name: Install what .ci/run expects
        run: |
          git config --global --add safe.directory '*'
          rustup component add clippy rustfmt
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends python3-pip
      - run: .ci/run

  # Real Windows and the real MSVC, which `tests/windows/run` cannot have. This job has never been run.
  windows:
    runs-on: windows-2022
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        prompt: [ordinary, developer]
    defaults:
      run:
        # It stops at the first command that fails.
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - if: matrix.prompt == 'developer'
        uses: ilammy/msvc-dev-cmd@v1
      # Git's bash puts its own link.exe before Microsoft's.
      - run: rm /usr/bin/link.exe
      - run: cargo test --locked --lib
      - run: cargo install --locked --debug --path . --features cli
      - run: cargo fatbin toolkit install 13.0
      - run: cargo fatbin doctor
      - name: Build, start and verify the example, then edit a header
        working-directory: example-project
        run: |
          cargo run
          cargo fatbin verify
          cargo build --verbose 2>&1 | tee "$RUNNER_TEMP/second.log"
          grep 'Fresh example-project' "$RUNNER_TEMP/second.log"
          if grep warning "$RUNNER_TEMP/second.log"; then exit 1; fi
          echo '#error edited' >>cuda/buffer.cuh
          if cargo build 2>"$RUNNER_TEMP/edited.log"; then exit 1; fi
          grep edited "$RUNNER_TEMP/edited.log"
      - name: Build every kind of unit
        run: cargo build --manifest-path tests/downstream/Cargo.toml
