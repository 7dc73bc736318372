"""A fused SiLU-multiply-quantize that writes to `out`: `tf-contract --contracts examples/silu_mul_quant.py`."""

import triton
import triton.language as tl

import tf_contract as tc


@triton.jit
def silu_mul_quant_kernel(x, scale, out, K, x_row, x_column, out_row, out_column, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(x + row * x_row + columns * x_column, mask=columns < K).to(tl.float32)
    up = tl.load(x + row * x_row + (K + columns) * x_column, mask=columns < K).to(tl.float32)
    y = gate * tl.sigmoid(gate) * up / tl.load(scale)
    tl.store(out + row * out_row + columns * out_column, y.to(tl.float8e4nv), mask=columns < K)


def silu_mul_quant(x, scale, out):
    M, K = out.shape
    silu_mul_quant_kernel[(M, triton.cdiv(K, 1024))](x, scale, out, K, *x.stride(), *out.stride(), 1024)


def inputs(draw, M, K):
    return {"x": draw.bf16(M, 2 * K), "scale": draw.scale(), "out": draw.empty(tc.e4m3, M, K)}


def oracle(x, scale):
    gate, up = tc.split(x, 2)
    return {"out": tc.e4m3.round(tc.div(tc.fp32(tc.silu(gate) * up), scale))}


contract = tc.contract(
    silu_mul_quant,
    inputs=inputs,
    oracle=oracle,
    writes=["out"],
    sizes={"M": tc.rows(), "K": tc.size(tile=1024, model=[14336])},
    waive={"ties": "SiLU is inexact, so no result is sure to be a midpoint"},
    controls=[
        tc.edit("exact", "the result passes through bf16", "y.to(", "y.to(tl.bfloat16).to("),
        tc.edit("nan", "a clamp swallows NaN", "y.to(", "tl.clamp(y, -448, 448).to("),
        tc.edit("limits", "out is taken to be contiguous", "out + row * out_row", "out + row * K"),
    ],
)
