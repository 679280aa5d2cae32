name: check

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
  nox:
    name: ${{ matrix.session }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        session: [lint, types, tests, e2e, e2e-faults, chaos]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.15"
      - run: ./check -s ${{ matrix.session }}
      - name: Keep the JUnit report, and each failure's screen, journal, logs and recording
        if: ${{ !cancelled() && matrix.session == 'e2e' }}
        uses: actions/upload-artifact@v4
        with:
          name: e2e
          path: build/e2e/
