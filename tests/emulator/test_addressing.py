"""The ways that a kernel reaches memory, and the accesses that leave a tensor."""

import psutil
import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def copy(x, out, rows, columns, x_row, x_column, out_row):
    row = tl.program_id(0) * 4 + tl.arange(0, 4)[:, None]
    column = tl.arange(0, 8)[None, :]
    live = (row < rows) & (column < columns)
    tile = tl.load(x + row * x_row + column * x_column, live)  # fault
    tl.store(out + row * out_row + column, tile, live)


@triton.jit
def fill(out, stride, count):
    lanes = tl.arange(0, 8)
    tl.store(out + tl.program_id(0) * stride + lanes, 1, lanes < count)  # fault


VIEWS = {
    "dense": lambda x: x[:42].view(6, 7),
    "padded rows": lambda x: x.view(10, 10)[2:8, 1:8],
    "transposed": lambda x: x.view(10, 10)[:7, :6].T,
    "every other column": lambda x: x.as_strided((6, 7), (16, 2)),
    "broadcast": lambda x: x[:7].expand(6, 7),
    "windows": lambda x: x.as_strided((6, 7), (2, 1)),
    "interleaved": lambda x: x.as_strided((6, 7), (3, 2)),
}


@pytest.mark.parametrize("view", VIEWS)
def test_strided_views(cuda, view):
    x, out = VIEWS[view](torch.randn(100)), torch.empty(6, 7)
    copy[(2,)](x, out, 6, 7, *x.stride(), 7)
    assert torch.equal(out, x)


def test_views_that_share_a_storage(cuda):
    both = torch.randn(6, 14)
    copy[(2,)](both[:, :7], both[:, 7:], 6, 7, 14, 1, 14)
    assert torch.equal(both[:, :7], both[:, 7:])


def test_a_descriptor_from_the_host(cuda):
    @triton.jit
    def increment(x, out):
        corner = [tl.program_id(0) * 8, tl.program_id(1) * 16]
        tile = x.load(corner)
        out.store(corner, tile + tl.sum(tile))

    x, out = torch.ones(12, 20), torch.empty(12, 20)
    increment[2, 2](TensorDescriptor.from_tensor(x, [8, 16]), TensorDescriptor.from_tensor(out, [8, 16]))
    assert out[[0, 0, -1, -1], [0, -1, 0, -1]].tolist() == [129, 33, 65, 17]


def test_a_descriptor_made_in_the_kernel(cuda):
    @triton.jit
    def transpose(x, out, rows, columns):
        source = tl.make_tensor_descriptor(x, [rows, columns], [columns, 1], [16, 16])
        target = tl.make_tensor_descriptor(out, [columns, rows], [rows, 1], [16, 16])
        for column in range(0, columns, 16):
            target.store([column, tl.program_id(0) * 16], source.load([tl.program_id(0) * 16, column]).T)

    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    x, out = torch.randn(20, 40), torch.empty(40, 20)
    transpose[(2,)](x, out, 20, 40)
    assert torch.equal(out, x.T)


@pytest.mark.skipif("removed" in tl.make_block_ptr.__doc__, reason="this Triton has no block pointers")
def test_block_pointers(cuda):
    @triton.jit
    def row_sums(x, out, rows, columns):
        block = tl.make_block_ptr(x, [rows, columns], [columns, 1], [tl.program_id(0) * 4, 0], [4, 8], [1, 0])
        total = tl.zeros([4], tl.int64)
        for _ in range(0, columns, 8):
            total += tl.sum(tl.load(block, boundary_check=[0, 1], padding_option="zero"), 1)
            block = tl.advance(block, [0, 8])
        tl.store(tl.make_block_ptr(out, [rows], [1], [tl.program_id(0) * 4], [4], [0]), total, boundary_check=[0])

    x, out = torch.randint(100, (6, 19)), torch.empty(6, dtype=torch.int64)
    row_sums[(2,)](x, out, 6, 19)
    assert torch.equal(out, x.sum(1))


@triton.jit
def stack(table, out):
    lanes = tl.arange(0, 4)
    row = tl.load(tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32)) + lanes)  # fault
    tl.store(out + tl.program_id(0) * 4 + lanes, row)


def test_a_table_of_pointers(cuda):
    first, second, out = torch.randn(4), torch.randn(3, 4), torch.empty(3, 4)
    stack[(3,)](torch.tensor([second[2].data_ptr(), first.data_ptr(), second.data_ptr()]), out)
    assert torch.equal(out, torch.stack([second[2], first, second[0]]))


def test_tuples_none_and_reinterpreted_pointers(cuda):
    @triton.jit
    def weighted(tensors, weights, bias, flags, out):
        lanes, total = tl.arange(0, 8), tl.zeros([8], tl.int32)
        for index in tl.static_range(len(tensors)):
            total += tl.load(tensors[index].to(tl.pointer_type(tl.int16)) + lanes) * weights[index]
        if bias is not None:
            total += tl.load(bias)
        tl.store(out + lanes, tl.where(tl.load(flags + lanes), total, -1))

    (a, b), flags, out = torch.randint(2**20, (2, 4)).int(), torch.arange(8) != 2, torch.empty(8).int()
    weighted[(1,)]((a, b), (1, 3), None, flags, out)
    assert torch.equal(out, torch.where(flags, a.view(torch.int16).int() + 3 * b.view(torch.int16).int(), -1))


def test_a_read_past_the_end(emulated, finds):
    with finds("access", r"program \(1\) reads `x` at offset 42, 1 past its end"):
        copy[(2,)](torch.ones(6, 7), torch.empty(7, 7), 7, 7, 7, 1, 7)


def test_a_write_before_the_start_of_a_view(emulated, finds):
    whole = torch.zeros(32)
    with finds("access", r"program \(1\) writes `out` at offset -8, 8 before its start"):
        fill[(2,)](whole[16:], -8, 8)
    assert not whole[:16].any()


@pytest.mark.parametrize("view", ["padded rows", "transposed", "every other column", "interleaved"])
def test_a_read_in_a_gap(emulated, finds, view):
    with finds("access", "in a gap between the elements"):
        copy[(1,)](VIEWS[view](torch.randn(100)), torch.empty(6, 7), 3, 7, 7, 1, 7)


def test_a_read_that_strays_into_another_argument(emulated, finds):
    both = torch.randn(12, 7)
    with finds("access", "reads `x` at offset 42"):
        copy[(2,)](both[:6], both[6:], 6, 7, 14, 1, 7)


def test_an_address_in_no_tensor(emulated, finds):
    with finds("access", "the address 0x0 lies in no tensor"):
        stack[(1,)](torch.tensor([0]), torch.empty(4))


def test_a_misaligned_address(emulated, finds):
    x = torch.ones(8)
    with finds("access", "not a multiple"):
        stack[(1,)](torch.tensor([x.data_ptr() + 2]), torch.empty(4))


def test_an_offset_that_wraps_needs_no_gigabytes(emulated, finds):
    before = psutil.Process().memory_info().rss
    out = torch.empty(3, 2**30, dtype=torch.int8)
    fill[(2,)](out, 2**30, 8)
    assert out[1, :8].tolist() == [1] * 8
    with finds("access", "the offset 2147483648 wrapped around in 32 bits"):
        fill[(3,)](out, 2**30, 8)
    assert psutil.Process().memory_info().rss - before < 2**28


def test_a_grid_past_the_limits(emulated, finds):
    @triton.jit
    def count(out):  # fault
        tl.store(out + tl.program_id(1), tl.program_id(1))

    out = torch.zeros(65536, dtype=torch.int32)
    count[1, 0](out)
    assert not out.any()
    count[1, 65535](out)
    assert out[65534] == 65534
    with finds("launch", "65536 programs on axis 1"):
        count[1, 65536](out)
