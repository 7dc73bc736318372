"""Masked lanes without `other`, and memory that nothing wrote."""

import pytest
import torch
import triton
import triton.language as tl

import tf_contract as tc


@triton.jit
def total(x, out, count, GUARDED: tl.constexpr = False):
    lanes = tl.arange(0, 8)
    values = tl.load(x + lanes, lanes < count)
    if GUARDED:
        values = tl.where(lanes < count, values, 0)
    tl.store(out, tl.sum(values))  # fault


def test_a_masked_lane_in_a_sum(emulated, finds):
    out = torch.empty(1)
    with finds("undefined", r"reaches `out`: it comes from a masked lane of the load at .*test_undefined.py:14,"):
        total[(1,)](torch.ones(8), out, 5)
    with tc.emulate(allow=["undefined"]):
        total[(1,)](torch.ones(8), out, 5)
    assert out == 5


@pytest.mark.parametrize(("count", "guarded"), [(5, True), (8, False)])
def test_masked_lanes_that_are_replaced_or_absent(cuda, count, guarded):
    out = torch.empty(1)
    total[(1,)](torch.ones(count), out, count, guarded)
    assert out == count


@triton.jit
def look_up(table, ids, out, count, MASKED: tl.constexpr):
    lanes = tl.arange(0, 8)
    live = lanes < count
    chosen = tl.load(ids + lanes, live)
    values = tl.load(table + chosen, (live & (chosen >= 0)) if MASKED else None)  # fault
    tl.store(out + lanes, tl.cumsum(values, 0), live)


def test_masked_lanes_that_stay_masked(cuda):
    out = torch.empty(3)
    look_up[(1,)](torch.tensor([1.0, 10, 100]), torch.tensor([2, 0, 1]), out, 3, True)
    assert out.tolist() == [100, 101, 111]


def test_a_masked_lane_as_an_address(emulated, finds):
    with finds("undefined", "is used as an address"):
        look_up[(1,)](torch.ones(3), torch.tensor([2, 0, 1]), torch.empty(3), 3, False)


def test_a_masked_scalar_in_a_branch(emulated, finds):
    @triton.jit
    def kernel(x, out):
        if tl.load(x, tl.program_id(0) == 0) > 0:  # fault
            tl.store(out, 1)

    with finds("undefined", "decides a branch"):
        kernel[(2,)](torch.ones(1), torch.ones(1))


@triton.jit
def square(x, out, rows, depth):
    row, column = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
    tile = tl.load(x + row * 16 + column, (row < rows) & (column < depth))
    tl.store(out + row * rows + column, tl.dot(tile, tile.T), (row < rows) & (column < rows))  # fault


def test_masked_rows_of_a_product(cuda):
    out = torch.empty(5, 5)
    square[(1,)](torch.ones(5, 16), out, 5, 16)
    assert (out == 16).all()


def test_a_masked_depth_of_a_product(emulated, finds):
    with finds("undefined", "masked lane"):
        square[(1,)](torch.ones(5, 16), torch.empty(5, 5), 5, 15)


def test_unwritten_memory(emulated, finds):
    x, out = torch.empty(8), torch.empty(1)
    x[:7] = 1
    x.unsqueeze_(0)
    with finds("undefined", "memory of `x` that nothing wrote"):
        total[(1,)](x, out, 8)
    total[(1,)](x, x[0, 7:], 7, True)
    total[(1,)](x, out, 8)
    assert out == 14


def test_an_atomic_update_of_unwritten_memory(emulated, finds):
    @triton.jit
    def kernel(out):
        tl.atomic_add(out, 1.0)  # fault

    with finds("undefined", "memory of `out` that nothing wrote"):
        kernel[(2,)](torch.empty(1))


def test_an_output_left_unwritten_is_not_a_number(emulated):
    out = torch.empty(2)
    total[(1,)](torch.ones(8), out, 8)
    assert out.isnan().tolist() == [False, True]
