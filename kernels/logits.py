"""Argmax over bf16 logits, in which NaN wins and ties go to the lowest id.

Value and id are packed into one integer key, so a plain maximum gives the same answer in any order.
"""

import torch
import triton
import triton.language as tl

from tf_contract.kernels.launching import block_for, check, launch, tiles

TILE_ELEMENTS = 2048
LONGEST_SPAN = 16384  # an id within a span must fit the low 16 bits of the key
ENOUGH_PROGRAMS = 768
ID_MASK = tl.constexpr(2**48 - 1)
LOWEST_RANK = tl.constexpr(-0x80000000)


@triton.jit
def _rank(values: tl.tensor) -> tl.tensor:
    """An int32 whose high half orders as the values do, with both zeros equal and every NaN on top."""
    bits = values.to(tl.int16, bitcast=True).to(tl.int32) << 16
    widened = bits.to(tl.float32, bitcast=True)
    rank = tl.where(bits < 0, LOWEST_RANK - bits, bits)
    return tl.where(widened != widened, 0x7FFF0000, rank)


@triton.jit(do_not_specialize=["M", "spans"])
def _best_in_span(
    logits: tl.tensor, out: tl.tensor, M: tl.tensor, V: tl.tensor, stride_row: tl.tensor, stride_column: tl.tensor,
    span: tl.tensor, spans: tl.tensor, ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    program = tl.program_id(0)
    rows = (program // spans).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    first = (program % spans).to(tl.int64) * span
    length = tl.minimum(V - first, span).to(tl.int32)
    starts = logits + rows[:, None] * stride_row + first * stride_column
    best = tl.full((ROWS, BLOCK), LOWEST_RANK, tl.int32)
    for start in range(0, length, BLOCK):
        places = start + tl.arange(0, BLOCK)[None, :]
        mask = (rows[:, None] < M) & (places < length)
        # Padding can at most tie with a real -Inf, and then loses on its id.
        values = tl.load(starts + places.to(tl.int64) * stride_column, mask=mask, other=float("-inf"))
        best = tl.maximum(best, _rank(values) + (0xFFFF - start))
    key = tl.max(best - tl.arange(0, BLOCK)[None, :], axis=1)
    ids = first + (0xFFFF - (key & 0xFFFF))
    wide_key = ((key >> 16).to(tl.int64) << 48) + (ID_MASK - ids)
    tl.store(out + rows * spans + program % spans, tl.where(spans == 1, ids, wide_key), mask=rows < M)


@triton.jit(do_not_specialize=["spans"])
def _best_of_spans(keys: tl.tensor, ids: tl.tensor, spans: tl.tensor, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64)
    best = tl.full((BLOCK,), LOWEST_RANK << 32, tl.int64)
    for start in range(0, spans, BLOCK):
        parts = start + tl.arange(0, BLOCK)
        best = tl.maximum(best, tl.load(keys + row * spans + parts, mask=parts < spans, other=LOWEST_RANK << 32))
    tl.store(ids + row, ID_MASK - (tl.max(best) & ID_MASK))


def argmax(logits: torch.Tensor) -> torch.Tensor:
    """The int64 id of the largest value in each row of bf16 `logits [M, V]`."""
    check("logits", logits, ("M", "V"), torch.bfloat16)
    M, V = logits.shape
    if V == 0:
        raise ValueError("logits must have at least one column")
    block = block_for(V, 32, TILE_ELEMENTS)
    rows = TILE_ELEMENTS // block
    # Few rows are cut into short spans to fill the GPU; many rows fill it by themselves.
    span = block_for(M * V // ENOUGH_PROGRAMS, TILE_ELEMENTS, LONGEST_SPAN)
    spans = tiles(V, span)
    ids = logits.new_empty(M, dtype=torch.int64)
    out = ids if spans == 1 else logits.new_empty(M, spans, dtype=torch.int64)
    device, numbers = logits.device, (M, V, *logits.stride(), span, spans, rows, block)
    launch(_best_in_span, (tiles(M, rows) * spans, 1, 1), device, (logits, out), numbers, warps=8)
    if spans > 1:
        launch(_best_of_spans, (M, 1, 1), device, (out, ids), (spans, 128), warps=1)
    return ids
