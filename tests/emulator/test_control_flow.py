"""Programs that take different paths."""

import pytest
import torch
import triton
import triton.language as tl
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("cuda")


def test_nested_branches_that_diverge():
    @triton.jit
    def kernel(x, y, kinds, out, N: tl.constexpr):
        row, lanes = tl.program_id(0), tl.arange(0, N)
        kind, source = tl.load(kinds + row), x
        if kind == 0:
            factor = tl.full([N], 2.0, tl.float32)
        elif kind == 1:
            factor, source = lanes.to(tl.float32), y
        else:
            factor = tl.load(y + row * N + lanes)
        tl.store(out + row * N + lanes, tl.load(source + row * N + lanes) * factor)

    x, y, out, kinds = torch.randn(9, 8), torch.randn(9, 8), torch.empty(9, 8), torch.arange(9)[:, None] % 3
    kernel[(9,)](x, y, kinds, out, 8)
    assert torch.equal(out, torch.where(kinds == 0, 2 * x, torch.where(kinds == 1, y * torch.arange(8), x * y)))


def test_while_loops_of_different_lengths():
    @triton.jit
    def collatz(out):
        n, steps = tl.program_id(0) + 1, 0
        while n != 1:
            if n % 2 == 0:  # noqa: SIM108
                n = n // 2
            else:
                n = 3 * n + 1
            steps += 1
        tl.store(out + tl.program_id(0), steps)

    out = torch.empty(10, dtype=torch.int32)
    collatz[(10,)](out)
    assert out.tolist() == [0, 1, 7, 2, 5, 8, 16, 3, 19, 6]


def test_loops_with_loaded_bounds_forwards_and_backwards():
    @triton.jit
    def segments(x, bounds, sums, digits):
        segment = tl.program_id(0)
        start, end = tl.load(bounds + segment), tl.load(bounds + segment + 1)
        lanes, total, number = tl.arange(0, 4), tl.zeros([4], tl.int64), tl.zeros([], tl.int64)
        pointers = x + start + lanes
        for first in range(start, end, 4):
            total += tl.load(pointers, first + lanes < end, other=0)
            pointers += 4
        for place in range(end - 1, start - 1, -1):
            number = number * 10 + tl.load(x + place)
        tl.store(sums + segment, tl.sum(total))
        tl.store(digits + segment, number)

    sums, digits = torch.empty(2, 4, dtype=torch.int64)
    segments[(4,)](torch.arange(1, 10), torch.tensor([0, 2, 2, 8, 9]), sums, digits)
    assert (sums.tolist(), digits.tolist()) == ([3, 0, 33, 9], [21, 0, 876543, 9])


def test_early_returns():
    @triton.jit
    def scatter_rows(x, slots, out, rows):
        row, lanes = tl.program_id(0), tl.arange(0, 4)
        if row >= rows:
            return
        slot = tl.load(slots + row)
        if slot < 0:
            return
        tl.store(out + slot * 4 + lanes, tl.load(x + row * 4 + lanes))

    x, out = torch.randn(4, 4), torch.zeros(3, 4)
    scatter_rows[(7,)](x, torch.tensor([2, -1, 0, 1]), out, 4)
    assert torch.equal(out, x[[2, 3, 0]])


@triton.jit
def _sign_and_size(x):
    if x < 0:
        return -1.0, -x
    return 1.0, x


@triton.jit(noinline=True)
def _store_product(pointer, a, b):
    tl.store(pointer, a * b + b)


def test_calls_with_several_returns_and_without_inlining():
    @triton.jit
    def kernel(x, out):
        sign, size = _sign_and_size(tl.load(x + tl.program_id(0)))
        _store_product(out + tl.program_id(0), sign, size)

    x, out = torch.randn(12), torch.empty(12)
    kernel[(12,)](x, out)
    assert torch.equal(out, x + x.abs())


def test_a_persistent_grid_with_three_axes():
    @triton.jit
    def kernel(out, tiles):
        first = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
        for tile in tl.range(first, tiles, 24, num_stages=2):
            tl.store(out + tile, tl.program_id(0) + 10 * tl.program_id(1) + 100 * tl.program_id(2))

    out, tile = torch.empty(61, dtype=torch.int64), torch.arange(61) % 24
    kernel[2, 3, 4](out, 61)
    assert torch.equal(out, tile % 2 + tile // 2 % 3 * 10 + tile // 6 * 100)


def test_causal_attention():
    @triton.jit
    def attend(q, k, v, out, length, D: tl.constexpr, TILE: tl.constexpr):
        rows, head = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(1) * length * D + tl.arange(0, D)
        query = tl.load(q + head[None, :] + rows[:, None] * D, rows[:, None] < length, other=0.0)
        peak, total = tl.full([TILE], -float("inf"), tl.float32), tl.zeros([TILE], tl.float32)
        mixed = tl.zeros([TILE, D], tl.float32)
        for start in range(0, (tl.program_id(0) + 1) * TILE, TILE):
            columns = start + tl.arange(0, TILE)
            keys = tl.load(k + head[:, None] + columns[None, :] * D, columns[None, :] < length)
            scores = tl.where(columns[None, :] <= tl.minimum(rows, length - 1)[:, None], tl.dot(query, keys), -1e9)
            new_peak = tl.maximum(peak, tl.max(scores, 1))
            weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
            values = tl.load(v + head[None, :] + columns[:, None] * D, columns[:, None] < length, other=0.0)
            mixed = tl.dot(weights.to(tl.float16), values, mixed * decay[:, None])
            peak, total = new_peak, total * decay + tl.sum(weights, 1)
        tl.store(out + head[None, :] + rows[:, None] * D, mixed / total[:, None], rows[:, None] < length)

    (q, k, v), out = torch.randn(3, 2, 40, 16).half(), torch.empty(2, 40, 16)
    attend[3, 2](q, k, v, out, 40, 16, 16)
    scores = (q.double() @ k.double().mT).masked_fill(torch.ones(40, 40).triu(1).bool(), -torch.inf)
    assert_close(out.double(), scores.softmax(-1) @ v.double(), atol=2**-10 * v.abs().max().item(), rtol=0)
