name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    name: Nx ${{ matrix.nx }} on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
        nx: ["0.12", "0.13", "1.0"]
    env:
      NX_SHARD_NX: hex
    steps:
      - uses: actions/checkout@v4
      - uses: erlef/setup-beam@v1
        with:
          otp-version: "28"
          elixir-version: "1.19"
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install --yes libopenblas0-pthread
      - if: runner.os == 'macOS'
        run: brew install openblas
      - run: make doctor NX=${{ matrix.nx }}
      # The C tests do not depend on Nx.
      - if: matrix.nx == '1.0'
        run: make test-c sanitize
      - run: make test-elixir NX=${{ matrix.nx }}
      - run: make demo NX=${{ matrix.nx }}
