"""Runs one Triton kernel, and prints whether its result is right."""

import torch
import triton
import triton.language as tl


@triton.jit
def double(values: tl.tensor, count: tl.constexpr) -> None:
    places = values + tl.arange(0, count)
    tl.store(places, tl.load(places) * 2)


numbers = torch.arange(64.0, device="cuda")
expected = numbers * 2
double[(1,)](numbers, 64)
print("right" if torch.equal(numbers, expected) else "wrong")
