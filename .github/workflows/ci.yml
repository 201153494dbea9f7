name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    container:
      image: python:3.11-bookworm
      volumes: [/usr/local/lib/android:/unused]
    env:
      PIP_NO_CACHE_DIR: "1"
    steps:
      - name: Make room for two versions of torch, by deleting the runner's Android SDK
        run: rm -rf /unused/*
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run
