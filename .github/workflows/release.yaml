# Untested: actionlint accepts this workflow, but it has never run on GitHub.
# It needs the repository variable REGISTRY, and the secrets REGISTRY_USER and REGISTRY_PASSWORD. The variable CHARTS is optional.
name: Release
on:
  push:
    tags: ["v*"]
permissions: {}
jobs:
  release:
    runs-on: ubuntu-24.04
    # A Debian machine's apt knows where to fetch the image's busybox.
    container: golang:1.26-trixie
    timeout-minutes: 90
    permissions:
      contents: write
      # Signatures are made with the workflow's identity, so there is no key to keep.
      id-token: write
    env:
      VERSION: ${{ github.ref_name }}
      REGISTRY: ${{ vars.REGISTRY }}
      CHARTS: ${{ vars.CHARTS }}
      URL: ${{ github.server_url }}/${{ github.repository }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: sigstore/cosign-installer@v3
      - name: Build
        run: |
          git config --global --add safe.directory "$PWD"
          make test-unit release
      - name: Push and sign
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          cosign login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          make push
          cd "dist/$VERSION"
          cosign sign --yes "$(cat image.txt)"
          cosign sign --yes "$(cat chart.txt)"
          cosign sign-blob --yes --bundle checksums.txt.bundle checksums.txt
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          apt-get update && apt-get install --yes gh
          gh release create "$VERSION" --verify-tag --generate-notes "dist/$VERSION"/*.*
