name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      update-baseline:
        description: Record new baselines, to be committed from the artifacts
        type: boolean
        default: false

permissions:
  contents: read

env:
  TVM_HARNESS_CACHE: ${{ github.workspace }}/.tvm-harness-cache
  UPDATE: ${{ inputs.update-baseline && '--update-baseline' || '' }}

jobs:
  # Every shard must split by the same durations, so one job provides them.
  plan:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/cache/restore@v4
        with:
          path: results/runs
          key: runs-${{ github.run_id }}
          restore-keys: runs-
      - uses: actions/upload-artifact@v4
        with:
          name: durations
          path: results/runs/durations.json
          if-no-files-found: ignore

  cpu:
    needs: plan
    runs-on: ubuntu-latest
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - name: Install
        run: pip install ${{ hashFiles('requirements.txt') && '-r requirements.txt' || '.' }}
      - uses: actions/download-artifact@v4
        with:
          # Unlike a name, a pattern may match nothing, as it does on the first night.
          pattern: durations
          merge-multiple: true
          path: results/runs
      - uses: actions/cache@v4
        with:
          path: .tvm-harness-cache/downloads
          key: downloads-${{ matrix.shard }}-${{ hashFiles('models/**/*.toml') }}
          restore-keys: downloads-
      - uses: actions/cache/restore@v4
        with:
          path: results/builds
          key: builds-${{ github.run_id }}
          restore-keys: builds-
      - name: Run the suites
        # The gate decides, so a failure here must not end the job.
        continue-on-error: true
        run: pytest suites/ --nightly -n auto --shard=${{ matrix.shard }}/4 ${{ env.UPDATE }}
      - uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.shard }}
          path: |
            results/runs/2*
            results/triage
            results/baselines
            ${{ inputs.update-baseline && 'results/builds' || '' }}

  gate:
    needs: cpu
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - name: Install
        run: pip install ${{ hashFiles('requirements.txt') && '-r requirements.txt' || '.' }}
      - uses: actions/cache/restore@v4
        with:
          path: results/runs
          key: runs-${{ github.run_id }}
          restore-keys: runs-
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      # From each shard, it takes only the baselines that the shard recorded, with their builds.
      - run: tvm-harness merge shards/*
      - run: tvm-harness report --format=markdown >> "$GITHUB_STEP_SUMMARY"
      - run: tvm-harness report --out=report.html
      - uses: actions/upload-artifact@v4
        with:
          name: report
          path: report.html
      - uses: actions/cache/save@v4
        with:
          path: results/runs
          key: runs-${{ github.run_id }}-${{ github.run_attempt }}
      - if: inputs.update-baseline
        uses: actions/upload-artifact@v4
        with:
          name: baselines
          path: results/baselines
      - if: inputs.update-baseline
        uses: actions/cache/save@v4
        with:
          path: results/builds
          key: builds-${{ github.run_id }}-${{ github.run_attempt }}
      - run: tvm-harness gate --complete --max-age=24h

  # Set the repository variable GPU_RUNNER to the label of a runner with a GPU and nvcc.
  gpu:
    if: vars.GPU_RUNNER != ''
    runs-on: ${{ vars.GPU_RUNNER }}
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install
        run: pip install ${{ hashFiles('requirements.txt') && '-r requirements.txt' || '.' }}
      - uses: actions/cache/restore@v4
        with:
          path: |
            results/builds
            results/runs
          key: gpu-${{ github.run_id }}
          restore-keys: gpu-
      - name: Run the suites
        continue-on-error: true
        run: pytest suites/ --device=cuda -n auto ${{ env.UPDATE }}
      - run: tvm-harness report --format=markdown >> "$GITHUB_STEP_SUMMARY"
      - run: tvm-harness report --out=report.html
      - uses: actions/upload-artifact@v4
        with:
          name: gpu
          path: |
            report.html
            results/baselines
      # Before the gate, so that a red night keeps its builds and its history.
      - uses: actions/cache/save@v4
        with:
          path: |
            results/builds
            results/runs
          key: gpu-${{ github.run_id }}-${{ github.run_attempt }}
      # The job ends within four hours, so an older run is not tonight's.
      - run: tvm-harness gate --complete --max-age=4h
