name: tests

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 4 * * 1" # New releases of the model libraries can change their formats.

permissions:
  contents: read

jobs:
  tox:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.12", environments: "py312-oldest,third-party" }
          - { python: "3.12", environments: py312-newest }
          - { python: "3.14", environments: py314-newest }
          - { python: "3.15", environments: py315-newest }
          - { python: "3.15", environments: "x86-64-v2,x86-64-v3,sanitizer" }
          - { python: "3.15", environments: "base,wheel,lint,types,docs" }
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: pip install tox tox-uv
      - run: tox -e ${{ matrix.environments }}
