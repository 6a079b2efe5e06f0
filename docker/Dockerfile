# Adds nvcache to a CUDA image. From the repository's root:
#   docker build -f docker/Dockerfile --target nvcache -t cuda-nvcache .
ARG CUDA_IMAGE=nvidia/cuda:12.8.1-devel-ubuntu24.04

FROM python:3.12-bookworm AS build
WORKDIR /src
COPY . .
RUN integration/release "$(uname -m)" \
 && mkdir /opt/nvcache \
 && tar -xzf dist/*.tar.gz -C /opt/nvcache --strip-components=1

# The program is portable, so the image may be as old as CentOS 7.
FROM ${CUDA_IMAGE} AS nvcache
COPY --from=build /opt/nvcache /usr/local
# The image may be run as any user. The cache in this directory belongs to the first one who uses it.
RUN install -d -m 1777 /var/cache/nvcache
ENV NVCACHE_DIR=/var/cache/nvcache \
    CMAKE_C_COMPILER_LAUNCHER=nvcache \
    CMAKE_CXX_COMPILER_LAUNCHER=nvcache \
    CMAKE_CUDA_COMPILER_LAUNCHER=nvcache

# How an image of your own uses it. The mount keeps the cache from one `docker build` to the next.
FROM nvcache AS example
COPY integration/projects /projects
WORKDIR /projects/make
RUN --mount=type=cache,target=/var/cache/nvcache \
    nvcache run -- make -j4
