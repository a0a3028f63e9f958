name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        python: ["3.12", "3.13", "3.14", "3.15"]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: pip install build tox tox-uv wheel
      - run: python -m build --wheel
        env:
          SKSHAP_BUILD_LEVELS: x86-64-v3 x86-64-v4
      # The kernels link to no system library, so the wheel runs wherever Numba's own does.
      - run: wheel tags --remove --platform-tag manylinux_2_28_x86_64 dist/*.whl
      - run: tox -e wheel --installpkg dist/*.whl
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.python }}
          path: dist/*.whl

  # Other platforms build their kernels from the source distribution, on installation.
  sdist:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v7
        with:
          name: sdist
          path: dist/*.tar.gz
