# The tests that download gigabytes or compile for long. Each job is one stage of .ci/run.
name: Weekly

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  weekly:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        stage: [remaining_toolkits, published, pytorch, nvidia_libraries, ports, long_builds]
    container:
      # Its gcc is 12, the newest that CUDA 12.0 accepts.
      image: rust:1.95-bookworm
      options: --init
    env:
      # A runner has 14 GB of disk, and pip's cache would hold every wheel a second time.
      PIP_NO_CACHE_DIR: "1"
    steps:
      - uses: actions/checkout@v4
        with:
          # Cargo cannot install from a shallow clone.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
      - name: Install what .ci/run expects
        run: |
          git config --global --add safe.directory '*'
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends python3-pip
      - run: .ci/run ${{ matrix.stage }}
