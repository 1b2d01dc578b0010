name: drainproof
description: Deploy a game to a kind cluster, play through a scenario, and keep the report
inputs:
  scenario:
    description: The scenario's file
    required: true
  images:
    description: Docker images to load, as NAME, or as NAME=FOLDER to build one first. Spaces separate them
  chart:
    description: A Helm chart to install
  values:
    description: Files of values for the chart
  manifests:
    description: Files, folders or kustomizations to apply
  namespace:
    description: Where the game goes
    default: drainproof
  args:
    description: More options for `drainproof run`, split at spaces
  artifact:
    description: The name to keep the report under
    default: drainproof-report
  binary:
    description: A static drainproof to use in place of this version's release
runs:
  using: composite
  steps:
    - uses: helm/kind-action@v1
      with:
        install_only: true
    - name: Choose the release
      shell: bash
      env:
        REPOSITORY: ${{ github.action_repository }}
      run: |
        version=$(sed -n '/^version = /{s/.*"\(.*\)"/\1/p;q}' "$GITHUB_ACTION_PATH/Cargo.toml")
        echo "DRAINPROOF_RELEASE=$GITHUB_SERVER_URL/$REPOSITORY/releases/download/v$version" >>"$GITHUB_ENV"
    - name: Play the scenario
      shell: bash
      env:
        DRAINPROOF: ${{ inputs.binary }}
        SCENARIO: ${{ inputs.scenario }}
        IMAGES: ${{ inputs.images }}
        CHART: ${{ inputs.chart }}
        VALUES: ${{ inputs.values }}
        MANIFESTS: ${{ inputs.manifests }}
        NAMESPACE: ${{ inputs.namespace }}
        ARGS: ${{ inputs.args }}
        OUT: ${{ runner.temp }}/${{ inputs.artifact }}
      run: |
        set -f
        options=(--namespace "$NAMESPACE" --chart "$CHART" --out "$OUT")
        for it in $IMAGES; do options+=(--image "$it"); done
        for it in $VALUES; do options+=(--values "$it"); done
        for it in $MANIFESTS; do options+=(--manifests "$it"); done
        for it in $ARGS; do options+=("$it"); done
        exec "$GITHUB_ACTION_PATH/deploy/ci/stage" "$SCENARIO" "${options[@]}"
    - name: Finish the report of a cancelled run
      if: ${{ always() }}
      shell: bash
      env:
        DRAINPROOF: ${{ inputs.binary }}
        OUT: ${{ runner.temp }}/${{ inputs.artifact }}
      run: |
        "$GITHUB_ACTION_PATH/deploy/ci/stage" --summary-only --out "$OUT"
    - name: Keep the report
      if: ${{ always() }}
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/${{ inputs.artifact }}
