# A workflow that keeps nvcache's cache in GitHub's cache, as one bundle. See bundles.md.
# Put the repository and the version of nvcache in place of OWNER/nvcache@v0.3.0.
name: build
on: [push, pull_request]

jobs:
  build:
    runs-on: ubuntu-24.04
    container: nvidia/cuda:12.8.1-devel-ubuntu24.04
    steps:
      - run: apt-get update && apt-get install -y cmake curl git
      - uses: actions/checkout@v4
      - uses: OWNER/nvcache@v0.3.0
      - run: cmake -B build
      - run: cmake --build build --parallel 4
      - uses: OWNER/nvcache@v0.3.0
        with:
          step: save
