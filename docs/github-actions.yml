# A workflow that keeps nvcache's store in GitHub's cache, as one bundle.
name: build
on: [push, pull_request]

jobs:
  build:
    runs-on: ubuntu-24.04
    # An image with CUDA, CMake and nvcache, such as one made from docker/Dockerfile.
    container: ${{ vars.BUILD_IMAGE }}
    env:
      NVCACHE_BASEDIRS: auto
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: nvcache.bundle
          key: nvcache-${{ github.sha }}
          restore-keys: nvcache-
      - name: Set up nvcache
        run: |
          nvcache env --github >>"$GITHUB_ENV"
          nvcache import nvcache.bundle || echo "Starting with an empty cache."
      - run: cmake -B build
      - run: nvcache run -- cmake --build build --parallel 4
      - run: nvcache export --last-build nvcache.bundle
