name: chaos

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  drain:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: helm/kind-action@v1
        with:
          install_only: true
      - name: Play through a rollout and a scale-in
        run: .ci/chaos-stage --out reports/chaos
      - name: Show the verdict
        if: ${{ !cancelled() && hashFiles('reports/chaos/summary.md') != '' }}
        run: cat reports/chaos/summary.md >> "$GITHUB_STEP_SUMMARY"
      - name: Keep the report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: drainproof-report
          path: reports/chaos
