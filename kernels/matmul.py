"""FP8 matrix product with a scale for each row of either operand."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from tf_contract.kernels.launching import FP8, check, tiles

# Hopper's FP8 accumulator keeps 14 bits, so each step of 128 products is promoted to fp32.
DEPTH = tl.constexpr(128)
BAND = tl.constexpr(16)  # tile rows that run together and so share `b` in the cache
RESIDENT_PROGRAMS = 264  # two on each of an H100's multiprocessors


class Tiling(NamedTuple):
    rows: int
    columns: int
    stages: int


@triton.jit
def _operand_tile(
    source: tl.tensor, first: tl.tensor, start: tl.tensor, length: tl.tensor, K: tl.tensor, stride_row: tl.tensor,
    stride_k: tl.tensor, ROWS: tl.constexpr, TMA: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    if TMA:
        tile = source.load([first.to(tl.int32), start])
    else:
        rows = first + tl.arange(0, ROWS)[:, None]
        depths = start + tl.arange(0, DEPTH)[None, :]
        mask = (rows < length) & (depths < K)
        tile = tl.load(source + rows * stride_row + depths.to(tl.int64) * stride_k, mask=mask, other=0.0)
    return tile


@triton.jit(do_not_specialize=["M", "stride_a_scale", "stride_b_scale", "stride_bias"])
def _scaled_matmul(
    a: tl.tensor, b: tl.tensor, a_scale: tl.tensor, b_scale: tl.tensor, bias: tl.tensor, out: tl.tensor, M: tl.tensor,
    N: tl.tensor, K: tl.tensor, stride_am: tl.tensor, stride_ak: tl.tensor, stride_bn: tl.tensor, stride_bk: tl.tensor,
    stride_a_scale: tl.tensor, stride_b_scale: tl.tensor, stride_bias: tl.tensor, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr, TMA: tl.constexpr,
) -> None:  # fmt: skip
    band_size = BAND * ((N - 1) // COLUMNS + 1)
    band, place = tl.program_id(0) // band_size, tl.program_id(0) % band_size
    height = tl.minimum((M - 1) // ROWS + 1 - band * BAND, BAND)
    first_row = (band * BAND + place % height).to(tl.int64) * ROWS
    first_column = (place // height).to(tl.int64) * COLUMNS

    # The tensor cores want 64 rows on the left. With few tokens, the weight goes there.
    SWAPPED: tl.constexpr = ROWS < 64
    sums = tl.zeros((COLUMNS if SWAPPED else ROWS, ROWS if SWAPPED else COLUMNS), tl.float32)
    for start in range(0, K, DEPTH):
        left = _operand_tile(a, first_row, start, M, K, stride_am, stride_ak, ROWS, TMA)
        right = _operand_tile(b, first_column, start, N, K, stride_bn, stride_bk, COLUMNS, TMA)
        sums = tl.dot(right if SWAPPED else left, (left if SWAPPED else right).T, sums, max_num_imprecise_acc=DEPTH)
    if SWAPPED:
        sums = sums.T

    rows = first_row + tl.arange(0, ROWS)
    columns = first_column + tl.arange(0, COLUMNS)
    row_scales = tl.load(a_scale + rows * stride_a_scale, mask=rows < M, other=0.0)
    column_scales = tl.load(b_scale + columns * stride_b_scale, mask=columns < N, other=0.0)
    result = sums * row_scales[:, None] * column_scales[None, :]
    if bias is not None:
        result += tl.load(bias + columns * stride_bias, mask=columns < N, other=0.0).to(tl.float32)[None, :]
    inside = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(out + rows[:, None] * N + columns[None, :], result.to(tl.bfloat16), mask=inside)


def _tiling(M: int, N: int) -> Tiling:
    if M <= 16:
        return Tiling(16, 64, 8)
    if M <= 128:
        return Tiling(64, 64, 6)
    programs = tiles(M, 64) * tiles(N, 128)
    if programs <= RESIDENT_PROGRAMS:
        return Tiling(64, 128, 4)
    return Tiling(64, 128, 3) if programs < 4 * RESIDENT_PROGRAMS else Tiling(128, 128, 3)


def _suits_tma(operand: torch.Tensor) -> bool:
    (rows, K), (stride_row, stride_k) = operand.shape, operand.stride()
    aligned = stride_row % 16 == 0 and operand.data_ptr() % 16 == 0
    return aligned and stride_k == 1 and 0 < K <= stride_row < 2**31 and 0 < rows < 2**31


def scaled_matmul(
    a: torch.Tensor, b: torch.Tensor, a_scale: torch.Tensor, b_scale: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    """bf16 `a_scale * b_scale.T * (a @ b.T) + bias`, for E4M3 `a [M, K]` and `b [N, K]`."""
    check("a", a, ("M", "K"), FP8)
    (M, K), device = a.shape, a.device
    check("b", b, ("N", K), FP8, device=device)
    N = b.shape[0]
    check("a_scale", a_scale, (M, 1), torch.float32, device=device)
    check("b_scale", b_scale, (N, 1), torch.float32, device=device)
    if bias is not None:
        check("bias", bias, (N,), torch.bfloat16, device=device)
    out = a.new_empty((M, N), dtype=torch.bfloat16)
    rows, columns, stages = _tiling(M, N)
    tma = M > 128 and _suits_tma(a) and _suits_tma(b)
    left = TensorDescriptor.from_tensor(a, [rows, DEPTH.value]) if tma else a
    right = TensorDescriptor.from_tensor(b, [columns, DEPTH.value]) if tma else b
    strides = (*a.stride(), *b.stride(), a_scale.stride(0), b_scale.stride(0), 0 if bias is None else bias.stride(0))
    warps = 8 if rows == 128 and not tma else 4  # plain loads need registers for their addresses
    with torch.cuda.device(device):
        _scaled_matmul[(tiles(M, rows) * tiles(N, columns),)](
            left, right, a_scale, b_scale, bias, out, M, N, K, *strides, rows, columns, tma,
            num_warps=warps, num_stages=stages,
        )  # fmt: skip
    return out
