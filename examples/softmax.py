"""A Triton softmax under contract: `tf-contract --contracts examples/softmax.py`."""

import torch
import triton
import triton.language as tl

import tf_contract as tc


@triton.jit
def softmax_kernel(x, y, K, stride_row, stride_column, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK).to(tl.int64)
    values = tl.load(x + row * stride_row + columns * stride_column, mask=columns < K, other=float("-inf"))
    powers = tl.exp(values.to(tl.float32) - tl.max(values.to(tl.float32)))
    tl.store(y + row * K + columns, powers / tl.sum(powers), mask=columns < K)


def softmax(x):
    M, K = x.shape
    y = torch.empty((M, K), dtype=x.dtype, device=x.device)
    softmax_kernel[(M,)](x, y, K, *x.stride(), triton.next_power_of_2(max(K, 1)))
    return y


def oracle(x):
    powers = tc.exp(tc.fp32(x - tc.amax(x, keepdims=True)))
    return {"y": tc.bf16.round(tc.div(powers, tc.sum(powers, keepdims=True)))}


contract = tc.contract(
    softmax,
    inputs=lambda draw, M, K: {"x": draw.bf16(M, K)},
    returns=lambda M, K: {"y": tc.bf16[M, K]},
    oracle=oracle,
    sizes={"M": tc.rows(model=[4096]), "K": tc.size(model=[4096], up_to=8192)},
    controls=[
        tc.edit("exact", "padding counts as zeros", 'other=float("-inf")', "other=0.0"),
        tc.edit("nan", "the maximum is not taken out", " - tl.max(values.to(tl.float32))", ""),
        tc.edit("limits", "the row offset is 32-bit", "tl.program_id(0).to(tl.int64)", "tl.program_id(0)"),
    ],
)
