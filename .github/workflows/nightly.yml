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
  actions: read

env:
  TVM_HARNESS_CACHE: ${{ github.workspace }}/.tvm-harness-cache
  UPDATE: ${{ inputs.update-baseline && '--update-baseline' || '' }}

jobs:
  # Every shard must split by the same durations and have the baselines' builds. This job provides both.
  plan:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/cache/restore@v6
        with:
          path: results/runs
          key: runs-${{ github.run_id }}
          restore-keys: runs-
      - uses: actions/upload-artifact@v7
        with:
          name: durations
          path: results/runs/durations.json
          if-no-files-found: ignore
      - uses: actions/cache/restore@v6
        with:
          path: results/builds
          key: builds-${{ github.run_id }}
          restore-keys: builds-
      # A cache from another branch cannot be restored here, but that run's artifact can be read.
      - name: Fetch the builds of the committed baselines
        continue-on-error: true
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          name=builds-${{ hashFiles('results/baselines/local/**') }}
          [ ! -e "results/builds/.$name" ] || exit 0
          ours='.workflow_run.head_repository_id == .workflow_run.repository_id'
          first="[.artifacts[] | select((.expired | not) and $ours)][0].workflow_run.id // empty"
          run=$(gh api "repos/$GITHUB_REPOSITORY/actions/artifacts?name=$name" --jq "$first")
          [ -n "$run" ] || exit 0
          gh run download "$run" --repo="$GITHUB_REPOSITORY" --name="$name" --dir=fetched-builds
          mkdir -p results/builds
          cp -r fetched-builds/. results/builds
          touch "results/builds/.$name"
      - if: hashFiles('fetched-builds/**') != ''
        uses: actions/cache/save@v6
        with:
          path: results/builds
          key: builds-${{ github.run_id }}-fetched-${{ github.run_attempt }}

  cpu:
    needs: plan
    runs-on: ubuntu-latest
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
      - name: Install
        run: pip install ${{ hashFiles('requirements.txt') && '-r requirements.txt' || '.' }}
      - uses: actions/download-artifact@v8
        with:
          # Unlike a name, a pattern may match nothing, as it does on the first night.
          pattern: durations
          merge-multiple: true
          path: results/runs
      - uses: actions/cache@v6
        with:
          path: .tvm-harness-cache/downloads
          key: downloads-${{ matrix.shard }}-${{ hashFiles('models/**/*.toml') }}
          restore-keys: downloads-
      - uses: actions/cache/restore@v6
        with:
          path: results/builds
          key: builds-${{ github.run_id }}
          restore-keys: builds-
      - name: Run the suites
        # The gate decides, so a failure here must not end the job.
        continue-on-error: true
        run: pytest suites/ --nightly --shard=${{ matrix.shard }}/4 ${{ env.UPDATE }}
      - uses: actions/upload-artifact@v7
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
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
      - name: Install
        run: pip install ${{ hashFiles('requirements.txt') && '-r requirements.txt' || '.' }}
      - uses: actions/cache/restore@v6
        with:
          path: results/runs
          key: runs-${{ github.run_id }}
          restore-keys: runs-
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: shards
      # From each shard, it takes only the baselines that the shard recorded, with their builds.
      # If only one shard is left, it is unpacked with no folder of its own.
      - run: shopt -s nullglob; tvm-harness merge shards/runs/2* shards/*/runs/2*
      - run: tvm-harness report --format=markdown >> "$GITHUB_STEP_SUMMARY"
      - run: tvm-harness report --out=report.html
      - uses: actions/upload-artifact@v7
        with:
          name: report
          path: report.html
      - uses: actions/cache/save@v6
        with:
          path: results/runs
          key: runs-${{ github.run_id }}-${{ github.run_attempt }}
      - if: inputs.update-baseline
        uses: actions/upload-artifact@v7
        with:
          name: baselines
          path: results/baselines
      - if: inputs.update-baseline
        uses: actions/upload-artifact@v7
        with:
          name: builds-${{ hashFiles('results/baselines/local/**') }}
          path: results/builds
      - if: inputs.update-baseline
        uses: actions/cache/save@v6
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
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Install
        run: pip install ${{ hashFiles('requirements.txt') && '-r requirements.txt' || '.' }}
      - uses: actions/cache/restore@v6
        with:
          path: |
            results/builds
            results/runs
          key: gpu-${{ github.run_id }}
          restore-keys: gpu-
      # A cache from another branch cannot be restored here, but that run's artifact can be read.
      - name: Fetch the builds of the committed baselines
        continue-on-error: true
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          name=builds-${{ hashFiles('results/baselines/cuda/**') }}
          [ ! -e "results/builds/.$name" ] || exit 0
          ours='.workflow_run.head_repository_id == .workflow_run.repository_id'
          first="[.artifacts[] | select((.expired | not) and $ours)][0].workflow_run.id // empty"
          run=$(gh api "repos/$GITHUB_REPOSITORY/actions/artifacts?name=$name" --jq "$first")
          [ -n "$run" ] || exit 0
          gh run download "$run" --repo="$GITHUB_REPOSITORY" --name="$name" --dir=fetched-builds
          mkdir -p results/builds
          cp -r fetched-builds/. results/builds
          touch "results/builds/.$name"
      - name: Run the suites
        continue-on-error: true
        run: pytest suites/ --device=cuda ${{ env.UPDATE }}
      - run: tvm-harness report --format=markdown >> "$GITHUB_STEP_SUMMARY"
      - run: tvm-harness report --out=report.html
      - uses: actions/upload-artifact@v7
        with:
          name: gpu
          path: |
            report.html
            results/baselines
      - if: inputs.update-baseline
        uses: actions/upload-artifact@v7
        with:
          name: builds-${{ hashFiles('results/baselines/cuda/**') }}
          path: results/builds
      # Before the gate, so that a red night keeps its builds and its history.
      - uses: actions/cache/save@v6
        with:
          path: |
            results/builds
            results/runs
          key: gpu-${{ github.run_id }}-${{ github.run_attempt }}
      # The job ends within four hours, so an older run is not tonight's.
      - run: tvm-harness gate --complete --max-age=4h
