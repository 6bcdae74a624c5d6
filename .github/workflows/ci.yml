# This workflow has not been run on GitHub.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    container:
      # Debian, because the QEMU guests are made from its packages. The Rust is Cargo.toml's rust-version.
      image: rust:1.95-bookworm
      # The tests make network namespaces and tap devices, and load XDP programs. They also kill
      # processes whose children an init must then reap.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Let git read a checkout that belongs to the runner's user
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
