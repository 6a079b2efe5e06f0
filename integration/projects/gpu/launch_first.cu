// A launch stands before the first external definition, so in relocatable code nvcc's module id ends in a process id.

#include <cstdio>

static __device__ int stored;
static __global__ void store(int value) { stored = value * 3; }

namespace {
__global__ void twice() { stored *= 2; }
}

static void launch() {
  store<<<1, 1>>>(7);
  twice<<<1, 1>>>();
}

int main() {
  int value = 0;
  launch();
  cudaMemcpyFromSymbol(&value, stored, sizeof value);
  cudaError_t error = cudaGetLastError();
  error ? std::puts(cudaGetErrorString(error)) : std::printf("%d\n", value);
}
