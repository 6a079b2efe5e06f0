# Adds nvcache to a CUDA image. From the repository's root:
#   docker build -f docker/Dockerfile --target nvcache -t cuda-nvcache .
ARG CUDA_IMAGE=nvidia/cuda:12.8.1-devel-ubuntu24.04

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /opt/nvcache

FROM ${CUDA_IMAGE} AS nvcache
COPY --from=build /opt/nvcache/bin/nvcache /usr/local/bin/nvcache
ENV NVCACHE_DIR=/var/cache/nvcache \
    CMAKE_CUDA_COMPILER_LAUNCHER=nvcache

# How an image of your own uses it. The mount keeps the cache from one `docker build` to the next.
FROM nvcache AS example
COPY integration/projects /projects
WORKDIR /projects/make
RUN --mount=type=cache,target=/var/cache/nvcache \
    nvcache run -- make -j4
