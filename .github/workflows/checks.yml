name: checks

on:
  push:
    branches: ["**"]
  pull_request:
  workflow_call:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.15
            3.14
      - run: bash .ci/run
        env: { PYTEST_ADDOPTS: "-m \"slow or not slow\"" }
