#include "gain.h"

namespace {
__global__ void kernel(float* values) { values[threadIdx.x] = values[threadIdx.x] * GAIN / 7.f; }
}

int gain() { return GAIN; }
void amplify(float* values, int count) { kernel<<<1, count>>>(values); }
