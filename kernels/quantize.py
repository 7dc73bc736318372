"""FP8 quantization with one scale for each row."""

import torch
import triton
import triton.language as tl

from tf_contract.kernels.launching import FP8, block_for, check, tiles

WIDEST_IN_REGISTERS = 16384
LOOP_BLOCK = 8192
PACKED_ELEMENTS = 4096


@triton.jit
def _load(
    row_starts: tl.tensor, live: tl.tensor, columns: tl.tensor, K: tl.tensor, stride_column: tl.tensor,
) -> tl.tensor:  # fmt: skip
    mask = live & (columns < K)
    return tl.load(row_starts + columns * stride_column, mask=mask, other=0.0).to(tl.float32)


@triton.jit
def _scale(amax: tl.tensor) -> tl.tensor:
    # IEEE division, so that an amax of 448 * 2^k gives exactly 2^k.
    return tl.div_rn(tl.maximum(amax, 1e-12), 448.0)


@triton.jit
def _store_codes(
    code_starts: tl.tensor, live: tl.tensor, columns: tl.tensor, K: tl.tensor, values: tl.tensor, scale: tl.tensor,
) -> None:  # fmt: skip
    scaled = values * tl.div_rn(1.0, scale)
    # The cast saturates and keeps NaN; a clamp before it would swallow NaN.
    tl.store(code_starts + columns, scaled.to(tl.float8e4nv), mask=live & (columns < K))


@triton.jit(do_not_specialize=["M"])
def _quantize_rows(
    x: tl.tensor, codes: tl.tensor, scales: tl.tensor, M: tl.tensor, K: tl.tensor, stride_row: tl.tensor,
    stride_column: tl.tensor, ROWS: tl.constexpr, BLOCK: tl.constexpr, LOOPED: tl.constexpr,
) -> None:  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    live = rows < M
    columns = tl.arange(0, BLOCK)[None, :].to(tl.int64)
    row_starts = x + rows * stride_row
    code_starts = codes + rows * K
    if LOOPED:
        peaks = tl.zeros((ROWS, BLOCK), tl.float32)
        blocks = tl.cdiv(tl.cast(K, tl.int64), BLOCK)
        for block in range(blocks):
            peaks = tl.maximum(peaks, tl.abs(_load(row_starts, live, block * BLOCK + columns, K, stride_column)))
        scale = _scale(tl.max(peaks, axis=1, keep_dims=True))
        for done in range(blocks):
            # Backwards: the end of the row is the part most likely to be still in the cache.
            part = (blocks - 1 - done) * BLOCK + columns
            _store_codes(code_starts, live, part, K, _load(row_starts, live, part, K, stride_column), scale)
    else:
        values = _load(row_starts, live, columns, K, stride_column)
        scale = _scale(tl.max(tl.abs(values), axis=1, keep_dims=True))
        _store_codes(code_starts, live, columns, K, values, scale)
    tl.store(scales + rows, scale, mask=live)


def quantize_rows(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Quantize `x [M, K]` to E4M3 `codes [M, K]` and fp32 `scales [M, 1]`, so that `x` is near `codes * scales`."""
    check("x", x, ("M", "K"), torch.bfloat16, torch.float16, torch.float32)
    M, K = x.shape
    codes = x.new_empty((M, K), dtype=FP8)
    scales = x.new_empty((M, 1), dtype=torch.float32)
    looped = K > WIDEST_IN_REGISTERS
    block = LOOP_BLOCK if looped else block_for(K, 32, WIDEST_IN_REGISTERS)
    rows = max(PACKED_ELEMENTS // block, 1)
    warps = 16 if looped else rows * block // 1024
    with torch.cuda.device(x.device):
        _quantize_rows[(tiles(M, rows),)](x, codes, scales, M, K, *x.stride(), rows, block, looped, num_warps=warps)
    return codes, scales
