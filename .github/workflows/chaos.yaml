name: chaos

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  drain:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v6
      - run: rustup update --no-self-update stable
      - uses: Swatinem/rust-cache@v2
      - run: .ci/static-binary dist
      - name: Play through a rollout and a scale-in
        uses: ./
        with:
          scenario: scenarios/kubernetes.yaml
          manifests: deploy
          binary: dist/drainproof
