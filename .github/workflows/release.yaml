name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml
    permissions:
      contents: read

  # The only job that can write. It compiles nothing, and runs only programs that come with the runner.
  publish:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - name: The tag must be the version in Cargo.toml
        run: diff <(echo "$GITHUB_REF_NAME") <(echo "v$(scripts/release version)")
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with: {path: dist, merge-multiple: true}
      - run: echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
      - run: scripts/release assemble "$IMAGE" dist
      - name: Publish the image and the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          buildah login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$GH_TOKEN"
          scripts/release push "$IMAGE" dist
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
