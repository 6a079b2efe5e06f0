"""Runs a kernel that CuPy compiles with nvcc, in a temporary directory of its own."""

import cupy

SOURCE = 'extern "C" __global__ void scale(float* values) { values[threadIdx.x] *= 3; }'

values = cupy.asarray([1, 2], dtype=cupy.float32)
cupy.RawKernel(SOURCE, "scale", backend="nvcc")((1,), (2,), (values,))
print("right" if values.get().tolist() == [3, 6] else "wrong")
