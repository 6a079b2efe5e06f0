#include <cstdio>

namespace {
__device__ int stored;
__global__ void store(int value) { stored = value * 6; }

struct Launch {
  Launch() {
    int value = 0;
    store<<<1, 1>>>(7);
    cudaMemcpyFromSymbol(&value, stored, sizeof value);
    cudaError_t error = cudaGetLastError();
    error ? std::puts(cudaGetErrorString(error)) : std::printf("%d\n", value);
  }
};
}

// A template instance is no external definition to nvcc, so its module id for this file ends in a process id.
template <class T> void launch() { Launch(); }
template void launch<int>();
