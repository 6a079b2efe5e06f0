// The source has no external definition, so a program can hold several objects of it.

void enrol(int (*launch)());

namespace {
__device__ int launches;
__global__ void count() { ++launches; }

int launch() {
  int value = 0;
  count<<<1, 1>>>();
  cudaMemcpyFromSymbol(&value, launches, sizeof value);
  return value;
}

const bool enrolled = (enrol(launch), true);
}
