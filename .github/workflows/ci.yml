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
