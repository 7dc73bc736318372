"""FP8 quantization with one scale for each row."""

import torch
import triton
import triton.language as tl

from tf_contract.kernels.launching import FP8, block_for, check, launch, tiles

BYTES_IN_REGISTERS = 65536
PACKED_ELEMENTS = 1024
VECTOR = tl.constexpr(16)  # codes in the widest store


@triton.jit
def _load(
    row_starts: tl.tensor, columns: tl.tensor, mask: tl.tensor, stride_column: tl.tensor, EVICTION: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    places = row_starts + columns.to(tl.int64) * stride_column
    return tl.load(places, mask=mask, other=0.0, eviction_policy=EVICTION).to(tl.float32)


@triton.jit
def _amax(values: tl.tensor) -> tl.tensor:
    return tl.max(tl.abs(values), axis=1, keep_dims=True)


@triton.jit
def _store_codes(places: tl.tensor, mask: tl.tensor, values: tl.tensor, scale: tl.tensor) -> None:
    scaled = values * tl.div_rn(1.0, scale)
    # The cast saturates and keeps NaN; a clamp before it would swallow NaN.
    tl.store(places, scaled.to(tl.float8e4nv), mask=mask)


@triton.jit(do_not_specialize=["M"])
def _quantize_rows(
    x: tl.tensor, codes: tl.tensor, scales: tl.tensor, M: tl.tensor, K: tl.tensor, stride_row: tl.tensor,
    stride_column: tl.tensor, ROWS: tl.constexpr, BLOCK: tl.constexpr, LOOPED: tl.constexpr, RAGGED: tl.constexpr,
) -> None:  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    live = rows < M
    first = rows * K
    if RAGGED:
        # Rows start anywhere. The aligned middle of each moves in vectors, and its two ends element by element.
        middle = (first + VECTOR - 1) // VECTOR * VECTOR
        head = (middle - first).to(K.dtype)
        width = (K - head) // VECTOR * VECTOR
        # With fewer lanes than threads, every thread would load all of them.
        lanes = tl.arange(0, max(2 * VECTOR, BLOCK // (64 if LOOPED else 32)))[None, :].to(tl.int64)
        ends = tl.where(lanes < head, lanes, lanes + width)
        in_ends = live & (ends < K)
        end_values = _load(x + first, ends, in_ends, 1, "")
        row_starts, code_starts = x + middle, codes + middle
    else:
        width = K
        row_starts, code_starts = x + rows * stride_row, codes + first

    # The first block stays in registers. What a wider row has beyond it is read twice, the second time from the cache.
    columns = tl.arange(0, BLOCK)[None, :]
    inside = live & (columns < width)
    held = _load(row_starts, columns, inside, stride_column, "evict_first" if LOOPED else "")
    amax = _amax(held)
    if LOOPED:  # then the program has one row, which is live
        last = (K - 1) // BLOCK
        for block in range(1, last + 1):
            part = block * BLOCK + columns
            values = _load(row_starts, part, part < width, stride_column, "evict_last")
            amax = tl.maximum(amax, _amax(values))
    if RAGGED:
        amax = tl.maximum(amax, _amax(end_values))
    # IEEE division, so that an amax of 448 * 2^k gives exactly 2^k.
    scale = tl.div_rn(tl.maximum(amax, 1e-12), 448.0)

    _store_codes(code_starts + columns, inside, held, scale)
    if LOOPED:
        for done in range(last):
            # Backwards: the end of the row is the part most likely to be still in the cache.
            part = (last - done) * BLOCK + columns
            in_part = part < width
            values = _load(row_starts, part, in_part, stride_column, "evict_first")
            _store_codes(code_starts + part, in_part, values, scale)
    if RAGGED:
        _store_codes(codes + first + ends, in_ends, end_values, scale)
    tl.store(scales + rows, scale, mask=live)


def quantize_rows(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Quantize `x [M, K]` to E4M3 `codes [M, K]` and fp32 `scales [M, 1]`, so that `x` is near `codes * scales`."""
    check("x", x, ("M", "K"), torch.bfloat16, torch.float16, torch.float32)
    M, K = x.shape
    codes = x.new_empty(M, K, dtype=FP8)
    scales = x.new_empty(M, 1, dtype=torch.float32)
    strides, leftover = x.stride(), K % VECTOR.value
    ragged = leftover > 0 and K > 64 and strides == (K, 1)
    width = K - leftover if ragged else K
    block = block_for(width, 32, BYTES_IN_REGISTERS // x.itemsize)
    looped = width > block
    rows = max(PACKED_ELEMENTS // block, 1)
    warps = 16 if looped else rows * block // 1024
    numbers = (M, K, *strides, rows, block, looped, ragged)
    launch(_quantize_rows, (tiles(M, rows), 1, 1), x.device, (x, codes, scales), numbers, warps)
    return codes, scales
