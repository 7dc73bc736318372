"""A CUDA C++ kernel that updates its argument in place: `tf-contract --contracts examples/cuda_add_relu.py`.

It needs a GPU and `nvcc`.
"""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

import torch

import tf_contract as tc

SOURCE = r"""
#include <cuda_bf16.h>
#include <stdint.h>

struct Matrix { __nv_bfloat16* data; int64_t row, column; };

__global__ void add_relu(Matrix x, Matrix y, int64_t K) {
    int64_t row = blockIdx.x;
    for (int64_t column = threadIdx.x; column < K; column += blockDim.x) {
        __nv_bfloat16* place = x.data + row * x.row + column * x.column;
        float sum = __bfloat162float(*place) + __bfloat162float(y.data[row * y.row + column * y.column]);
        *place = __float2bfloat16_rn(sum < 0.0f ? 0.0f : sum);
    }
}

extern "C" int launch(Matrix x, Matrix y, int64_t M, int64_t K, cudaStream_t stream) {
    if (M > 0) add_relu<<<M, 256, 0, stream>>>(x, y, K);
    return cudaGetLastError();
}
"""


class Matrix(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("row", ctypes.c_int64), ("column", ctypes.c_int64))


@functools.cache
def library():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cu").write_text(SOURCE)
        flags = ["-arch=native", "-shared", "-Xcompiler=-fPIC"]
        subprocess.run(["nvcc", *flags, "kernel.cu", "-o", "kernel.so"], cwd=folder, check=True)
        return ctypes.CDLL(f"{folder}/kernel.so")


def add_relu_(x, y):
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    matrices = (Matrix(each.data_ptr(), *each.stride()) for each in (x, y))
    if status := library().launch(*matrices, *map(ctypes.c_int64, x.shape), stream):
        raise RuntimeError(f"the launch failed with CUDA error {status}")


def midpoints(draw, M, K):
    """Odd sums from 256 to 512 lie halfway between two bf16 values."""
    return {"x": tc.bf16.array(2 * draw.integers(128, 250, M, K)), "y": tc.bf16.array(draw.choice([1, 3], M, K))}


contract = tc.contract(
    add_relu_,
    inputs=lambda draw, M, K: {"x": draw.bf16(M, K), "y": draw.bf16(M, K)},
    oracle=lambda x, y: {"x": tc.bf16.round(tc.maximum(tc.fp32(x + y), 0.0))},
    updates=["x"],
    sizes={"M": tc.rows(), "K": tc.size(tile=256, model=[4096])},
    cases=[tc.case("ties", "midpoints", midpoints)],
    needs_gpu=True,
    controls=[
        tc.edit("nan", "fmaxf swallows NaN", "sum < 0.0f ? 0.0f : sum", "fmaxf(sum, 0.0f)"),
        tc.edit("ties", "the sum is cut, not rounded", "__float2bfloat16_rn", "__float2bfloat16_rz"),
        tc.edit("repeat", "the launch ignores the stream", "0, stream>>>", "0, 0>>>", first="stream*"),
        tc.edit(
            "limits",
            "each row is read one element too far, and the value is thrown away",
            "    int64_t row = blockIdx.x;",
            "    int64_t row = blockIdx.x;\n"
            "    volatile uint16_t unused = ((volatile uint16_t*)y.data)[row * y.row + K * y.column];",
            first="fenced-after*",
        ),
    ],
)
