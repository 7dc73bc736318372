name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  shard:
    runs-on: [self-hosted, gpu]
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install tox
      # A new seed each night. Every finding's command carries it.
      - run: tox -e nightly -- --shard ${{ matrix.shard }}/${{ strategy.job-total }} --seed ${{ github.run_number }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: tf-contract-report
          overwrite: true

  report:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install tox
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      - id: history
        uses: actions/cache/restore@v4
        with:
          path: tf-contract-report/results.json
          key: nightly-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nightly-
      - run: tox -e merge -- shards/* ${{ steps.history.outputs.cache-matched-key && '--history tf-contract-report' || '' }}
      - if: ${{ always() && hashFiles('tf-contract-report/summary.md') != '' }}
        run: cat tf-contract-report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ always() && hashFiles('tf-contract-report/summary.md') != '' }}
        uses: actions/cache/save@v4
        with:
          path: tf-contract-report/results.json
          key: nightly-${{ github.run_id }}-${{ github.run_attempt }}
      - if: ${{ always() && hashFiles('tf-contract-report/summary.md') != '' }}
        uses: actions/upload-artifact@v4
        with:
          name: nightly-report
          path: tf-contract-report
          retention-days: 90
          overwrite: true
