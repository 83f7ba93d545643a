name: CI

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 5 * * 1" # advisories appear without a commit
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  RUSTUP_TOOLCHAIN: "1.95"
  CARGO_INCREMENTAL: "0"

jobs:
  check:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: lint, run: make lint}
          - {name: audit, run: make audit}
          # The lab's own node needs cgroup v1, which hosted runners lack. So the node tier runs apart, in kind.
          - {name: control plane, run: sudo -E env "PATH=$PATH" ARK_TEST_NO_NODE=1 make test}
          - {name: node, run: 'sudo -E env "PATH=$PATH" tests/lab/kind cargo test --locked ::node'}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile default
      - run: ${{ matrix.run }}

  package:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      # Built on the runner itself, the binaries would need its newer glibc.
      - run: >
          docker run --rm --user "$(id -u):$(id -g)" --volume "$PWD:/src" --workdir /src
          --env CARGO_HOME=/tmp/cargo --env "ARK_COMMIT=$GITHUB_SHA"
          "rust:$RUSTUP_TOOLCHAIN-bookworm" cargo build --locked --release
      - run: scripts/release package target/release dist
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with: {name: "${{ matrix.runner }}", path: dist, retention-days: 7, if-no-files-found: error}
