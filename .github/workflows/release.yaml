name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - run: rustup update --no-self-update stable
      - uses: Swatinem/rust-cache@v2
      - run: cargo test --locked
      - run: .ci/archive dist "$GITHUB_REF_NAME"
      - name: Build the image, and play a scenario in it
        run: |
          image=drainproof:${GITHUB_REF_NAME#v}
          file=drainproof-$GITHUB_REF_NAME-$(uname -m)-image.tar.gz
          install -D target/release/drainproof "$RUNNER_TEMP/binary/drainproof"
          docker build --build-context "binary=$RUNNER_TEMP/binary" --tag "$image" .
          docker run --rm "$image" run smoke
          cd dist
          docker save "$image" | gzip >"$file"
          sha256sum "$file" >"$file.sha256"
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: dist

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - run: cp deploy/ci/stage dist && cd dist && sha256sum stage >stage.sha256
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes dist/*
