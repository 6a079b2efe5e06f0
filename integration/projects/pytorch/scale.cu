#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace {
__global__ void kernel(float* values) { values[threadIdx.x] *= 3; }

void scale(at::Tensor values) { kernel<<<1, values.numel()>>>(values.data_ptr<float>()); }
}

TORCH_LIBRARY(example, library) { library.def("scale", scale); }
