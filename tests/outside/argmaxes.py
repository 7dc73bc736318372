"""Right implementations of `argmax`."""

import torch
import triton
import triton.language as tl

NOBODY = tl.constexpr(2**31 - 1)


@triton.jit
def _better(value, index, rival, rival_index):
    both_nan = (value != value) & (rival != rival)
    level = (value == rival) | both_nan
    wins = (value > rival) | ((value != value) & ~both_nan) | (level & (index < rival_index))
    return tl.where(wins, value, rival), tl.where(wins, index, rival_index)


@triton.autotune([triton.Config({"LANES": 512}), triton.Config({"LANES": 4096}, num_warps=8)], key=["V"])
@triton.jit
def _scan(logits, ids, M, V, pitch, step, LANES: tl.constexpr):
    line = logits + tl.program_id(0).to(tl.int64) * pitch
    top = tl.full((LANES,), float("-inf"), tl.float32)
    holder = tl.full((LANES,), NOBODY, tl.int32)
    for base in range(0, V, LANES):
        token = base + tl.arange(0, LANES)
        logit = tl.load(line + token.to(tl.int64) * step, token < V, float("-inf")).to(tl.float32)
        top, holder = _better(logit, token, top, holder)
    tl.store(ids + tl.program_id(0), tl.reduce((top, holder), 0, _better)[1])


def scanning_to_int32(logits):
    M, V = logits.shape
    if not V:
        raise ValueError("there is nothing to choose from")
    ids = torch.empty(M, dtype=torch.int32, device=logits.device)
    _scan[(M,)](logits, ids, M, V, logits.stride(0), logits.stride(1))
    return ids


@triton.jit
def _first_best(scores, names):
    nan = scores != scores
    first_nan = tl.min(tl.where(nan, names, NOBODY))
    best = tl.max(tl.where(nan, float("-inf"), scores))
    first = tl.min(tl.where(scores == best, names, NOBODY))
    return tl.where(first_nan < NOBODY, float("nan"), best), tl.where(first_nan < NOBODY, first_nan, first)


@triton.jit(do_not_specialize=["chunks"])
def _heats(logits, scores, names, V, chunks, CHUNK: tl.constexpr):
    heat = tl.program_id(0)
    entrants = heat % chunks * CHUNK + tl.arange(0, CHUNK)
    start = (heat // chunks).to(tl.int64) * V
    score, name = _first_best(tl.load(logits + start + entrants, entrants < V, -float("inf")).to(tl.float32), entrants)
    tl.store(scores + heat, score)
    tl.store(names + heat, name)


@triton.jit(do_not_specialize=["chunks"])
def _final(scores, names, ids, chunks, FIELD: tl.constexpr):
    seats = tl.program_id(0).to(tl.int64) * chunks + tl.arange(0, FIELD)
    taken = tl.arange(0, FIELD) < chunks
    winner = _first_best(tl.load(scores + seats, taken, -float("inf")), tl.load(names + seats, taken, NOBODY))[1]
    tl.store(ids + tl.program_id(0), winner)


def in_two_rounds(logits):
    logits = logits.contiguous()
    batch, V = logits.shape
    assert V > 0
    chunk = 128 if V <= 1024 else 2048
    chunks = triton.cdiv(V, chunk)
    scores, names = (logits.new_empty(batch, chunks, dtype=dtype) for dtype in (torch.float32, torch.int32))
    ids = logits.new_empty(batch, dtype=torch.int64)
    _heats[(batch * chunks,)](logits, scores, names, V, chunks, chunk)
    _final[(batch,)](scores, names, ids, chunks, max(triton.next_power_of_2(chunks), 32))
    return ids


@triton.jit(do_not_specialize=["rows", "pieces"])
def _bid(logits, bids, rows, width, pieces, down, across):
    row = (tl.program_id(0) // pieces).to(tl.int64) * 2 + tl.arange(0, 2)[:, None]
    column = (tl.program_id(0) % pieces).to(tl.int64) * 512 + tl.arange(0, 512)[None, :]
    real = (row < rows) & (column < width)
    word = tl.load(logits + row * down + column * across, real, 0.0).to(tl.uint16, bitcast=True).to(tl.int64)
    order = tl.where((word & 0x7FFF) > 0x7F80, 0x10000, tl.where(word >= 0x8000, 0x10000 - word, 0x8000 + word))
    offer = tl.max(tl.where(real, (order << 32) | (NOBODY - column), 0), 1, keep_dims=True)
    tl.atomic_max(bids + row, offer, row < rows, sem="relaxed")


def by_atomic_keys(logits):
    rows, width = logits.shape
    if width == 0:
        raise IndexError("an empty row has no maximum")
    bids, pieces = logits.new_zeros(rows, dtype=torch.int64), triton.cdiv(width, 512)
    _bid[(triton.cdiv(rows, 2) * pieces,)](logits, bids, rows, width, pieces, *logits.stride())
    return NOBODY.value - (bids & 0xFFFFFFFF)


def in_torch(logits):
    return logits.argmax(dim=-1)
