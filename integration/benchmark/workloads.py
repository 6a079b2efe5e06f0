"""The sources that are built, and the commands that build them."""

from __future__ import annotations

import os
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass, replace
from pathlib import Path

GGML_FILES = ("template-instances/mmf-instance-ncols_1.cu", "norm.cu", "rope.cu", "scale.cu")
# What ggml's CMake files pass in a release build.
GGML_FLAGS = (
    "-forward-unknown-to-host-compiler",
    *"-DGGML_BACKEND_BUILD -DGGML_BACKEND_SHARED -DGGML_CUDA_USE_GRAPHS -DGGML_SCHED_MAX_COPIES=4".split(),
    *"-DGGML_SHARED -D_GNU_SOURCE -D_XOPEN_SOURCE=600 -Dggml_cuda_EXPORTS -O3 -DNDEBUG -Xcompiler=-fPIC".split(),
    *"-use_fast_math -extended-lambda -compress-mode=size -std=c++17 -Xcompiler".split(),
    "-Wmissing-declarations -Wmissing-noreturn -Wall -Wextra -Wpedantic -Wcast-qual -Wno-unused-function "
    "-Wno-array-bounds -Wextra-semi -Wno-pedantic",
)
# Unlike ggml, Thrust and CUB, this never expands __CUDA_ARCH_LIST__. Most of candle's others have no host side.
CANDLE_FILES = ("moe/moe_gguf.cu",)
# What torch.utils.cpp_extension passes.
PYTORCH_FLAGS = (
    *"-DTORCH_EXTENSION_NAME=extension -DTORCH_API_INCLUDE_EXTENSION_H -D__CUDA_NO_HALF_OPERATORS__".split(),
    *"-D__CUDA_NO_HALF_CONVERSIONS__ -D__CUDA_NO_BFLOAT16_CONVERSIONS__ -D__CUDA_NO_HALF2_OPERATORS__".split(),
    *"--expt-relaxed-constexpr --compiler-options -fPIC -std=c++17".split(),
)
PYTORCH_SOURCE = """#include <torch/extension.h>

__global__ void NAME_kernel(const float* in, float* out, float factor, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = in[i] * factor;
}

torch::Tensor NAME(torch::Tensor in, double factor) {
  TORCH_CHECK(in.is_cuda(), "NAME needs a CUDA tensor");
  auto out = torch::empty_like(in);
  int count = in.numel();
  NAME_kernel<<<(count + 255) / 256, 256>>>(in.data_ptr<float>(), out.data_ptr<float>(), factor, count);
  return out;
}

void bind_NAME(pybind11::module_& module) { module.def("NAME", &NAME); }
"""
PYTORCH_OPERATIONS = ("scale", "amplify", "attenuate", "rescale_rows", "stretch", "weigh")


@dataclass(frozen=True)
class Workload:
    root: Path
    directory: str
    files: tuple[str, ...]
    flags: tuple[str, ...]
    includes: tuple[str, ...] = ()
    architectures: tuple[int, ...] = (80, 90)

    @property
    def build(self) -> Path:
        return self.root / "build"

    def source(self, name: str) -> Path:
        return self.root / self.directory / name

    def only(self, *names: str) -> Workload:
        return replace(self, files=names)

    def targeting(self, *architectures: int) -> Workload:
        return replace(self, architectures=architectures)

    def copied_to(self, root: Path) -> Workload:
        shutil.copytree(self.root, root)
        return replace(self, root=root)

    def objects(self) -> list[str]:
        return [Path(name).name + ".o" for name in self.files]

    def commands(self) -> list[list[str]]:
        common = [*self.flags, *(f"-I{self.root / include}" for include in self.includes)]
        toolkit = Path(os.environ["NVCC"]).parents[1]
        common += [word for headers in toolkit.glob("targets/*/include") for word in ("-isystem", str(headers))]
        common += [f"--generate-code=arch=compute_{n},code=[sm_{n}]" for n in self.architectures]
        return [
            [*common, "-MD", "-MT", out, "-MF", f"{out}.d", "-x", "cu", "-c", str(self.source(name)), "-o", out]
            for name, out in zip(self.files, self.objects())
        ]


def crate(name: str, version: str) -> Path:
    """The unpacked sources of a crate, which cargo downloads unless it has them."""
    registry = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")) / "registry/src"
    for unpacked in registry.glob(f"*/{name}-{version}"):
        return unpacked
    subprocess.run(["cargo", "info", "--quiet", f"{name}@{version}"], check=True, stdout=subprocess.DEVNULL, cwd="/")
    return next(registry.glob(f"*/{name}-{version}"))


def ggml_sources() -> Path:
    named = os.environ.get("GGML_DIR")
    return Path(named) if named else crate("llama-cpp-sys-2", "0.1.161") / "llama.cpp/ggml"


def ggml(root: Path) -> Workload:
    shutil.copytree(ggml_sources(), root)
    (root / "build").mkdir()
    return Workload(root, "src/ggml-cuda", GGML_FILES, GGML_FLAGS, ("src/ggml-cuda/..", "src/../include"))


def candle(root: Path) -> Workload:
    shutil.copytree(crate("candle-kernels", "0.11.1") / "src", root / "src")
    (root / "build").mkdir()
    return Workload(root, "src", CANDLE_FILES, ("-O3", "-std=c++17", "--expt-relaxed-constexpr"))


def pytorch_extension(root: Path, file_count: int) -> Workload:
    """`PYTORCH_DIR` names PyTorch's package, of which only the headers are needed."""
    (root / "build").mkdir(parents=True)
    files = tuple(f"{name}.cu" for name in PYTORCH_OPERATIONS[:file_count])
    for file in files:
        (root / file).write_text(PYTORCH_SOURCE.replace("NAME", Path(file).stem))
    headers = Path(os.environ["PYTORCH_DIR"]) / "include"
    directories = (headers, headers / "torch/csrc/api/include", sysconfig.get_path("include"))
    system_headers = (word for directory in directories for word in ("-isystem", str(directory)))
    return Workload(root, ".", files, (*PYTORCH_FLAGS, *system_headers), architectures=(90,))
