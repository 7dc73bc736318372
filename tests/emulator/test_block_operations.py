"""Reductions, scans, products and rearrangements. Inputs are small integers wherever that makes the result exact."""

import pytest
import torch
import triton
import triton.language as tl
from torch.testing import assert_close
from triton.language.extra import libdevice

pytestmark = pytest.mark.usefixtures("cuda")


def integers(*shape, dtype=torch.float32):
    return torch.randint(-4, 5, shape).to(dtype)


@triton.jit
def _places(ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return (tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]) * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def _each_tile(x, out, function: tl.constexpr):
    result = function(tl.load(x + _places(8, 16)))
    flat = tl.reshape(result, [result.numel])
    tl.store(out + tl.program_id(0) * flat.numel + tl.arange(0, flat.numel), flat)


@triton.jit
def _larger_in_size(a, b):
    if tl.abs(a) > tl.abs(b):
        return tl.abs(a)
    return tl.abs(b)


@triton.jit
def _then(a_factor, a_term, b_factor, b_term):
    return a_factor * b_factor, a_term * b_factor + b_term


@triton.jit
def sums(x):
    return tl.sum(x, 0) + tl.max(x) - tl.min(x, 0)


@triton.jit
def first_extremes(x):
    return tl.argmax(x, 1) * 16 + tl.argmin(x.to(tl.int32), 1)


@triton.jit
def maximum_with_its_row(x):
    value, row = tl.max(x.to(tl.bfloat16), 0, return_indices=True)
    return value * 8 + row


@triton.jit
def branching_combiner(x):
    return tl.reduce(x, 1, _larger_in_size)


@triton.jit
def running_sums(x):
    return tl.cumsum(x, 0) + tl.cumsum(x, 1, reverse=True)


@triton.jit
def recurrence(x):
    return tl.associative_scan((tl.full(x.shape, -1.0, tl.float32), x), 1, _then)[1]


@triton.jit
def ordered(x):
    return tl.sort(x, descending=True)


@triton.jit
def flipped(x):
    return tl.flip(x, 1)


@triton.jit
def counts(x):
    flat = tl.ravel(x).to(tl.int32) + 4
    return tl.histogram(flat, 32, mask=flat != 3)


@triton.jit
def permuted(x):
    return tl.permute(tl.reshape(tl.trans(x), [4, 4, 8]), [2, 0, 1])


@triton.jit
def pairs_swapped(x):
    even, odd = tl.split(tl.reshape(x, [8, 8, 2]))
    return tl.join(odd, even)


@triton.jit
def gathered(x):
    return tl.gather(x, tl.abs(x).to(tl.int32), 0)


@triton.jit
def nibbles(x):
    return (x.to(tl.int32, bitcast=True).to(tl.uint32) >> 28).to(tl.int32) + x.to(tl.int32) // 3


@triton.jit
def rounded_halves(x):
    return libdevice.rint(x * 0.5) + tl.clamp(x, -1.0, 2.0)


SIGNS = (-1.0) ** torch.arange(16)
REFERENCES = {
    sums: lambda x: x.sum(0) + x.max() - x.amin(0),
    first_extremes: lambda x: x.argmax(1) * 16 + x.argmin(1),
    maximum_with_its_row: lambda x: x.amax(0) * 8 + x.argmax(0),
    branching_combiner: lambda x: x.abs().amax(1),
    running_sums: lambda x: x.cumsum(0) + x.flip(1).cumsum(1).flip(1),
    recurrence: lambda x: (x * SIGNS.to(x.device)).cumsum(1) * SIGNS.to(x.device),
    ordered: lambda x: x.sort(descending=True).values,
    flipped: lambda x: x.flip(1),
    counts: lambda x: (x[x != -1].long() + 4).bincount(minlength=32),
    permuted: lambda x: x.T.reshape(4, 4, 8).permute(2, 0, 1),
    pairs_swapped: lambda x: x.reshape(8, 8, 2).flip(2),
    gathered: lambda x: x.gather(0, x.abs().long()),
    nibbles: lambda x: (x.view(torch.int32) >> 28 & 15) + (x / 3).trunc(),
    rounded_halves: lambda x: (x / 2).round() + x.clamp(-1, 2),
}


@pytest.mark.parametrize("function", REFERENCES, ids=lambda function: function.__name__)
def test_a_function_of_a_tile(function):
    x = integers(3, 8, 16)
    expected = torch.stack([REFERENCES[function](tile).flatten().float() for tile in x])
    out = torch.empty_like(expected)
    _each_tile[(3,)](x, out, function)
    assert torch.equal(out, expected)


@triton.jit
def _pooled(mean_a, squares_a, count_a, mean_b, squares_b, count_b):
    count, gap = count_a + count_b, mean_b - mean_a
    return mean_a + gap * count_b / count, squares_a + squares_b + gap * gap * count_a * count_b / count, count


def test_a_combiner_of_three_values():
    @triton.jit
    def variance(x, out):
        row = tl.load(x + tl.program_id(0) * 64 + tl.arange(0, 64))
        _, squares, count = tl.reduce((row, tl.zeros_like(row), tl.full([64], 1.0, tl.float32)), 0, _pooled)
        tl.store(out + tl.program_id(0), squares / count)

    x, out = torch.randn(5, 64), torch.empty(5)
    variance[(5,)](x, out)
    assert_close(out, x.var(1, correction=0))


@pytest.mark.parametrize(
    "name", ["float16", "bfloat16", "float32", "float64", "int8", "float8_e4m3fn", "float8_e5m2"], ids=str
)
def test_a_product_of_each_type(name):
    @triton.jit
    def product(a, b, out):
        tl.store(out + _places(64, 32), tl.dot(tl.load(a + _places(64, 32)), tl.load(b + _places(32, 32)).T))

    dtype = getattr(torch, name)
    a, b, out = integers(2, 64, 32, dtype=dtype), integers(2, 32, 32, dtype=dtype), torch.empty(2, 64, 32).double()
    product[(2,)](a, b, out)
    assert torch.equal(out, a.double() @ b.double().mT)


def test_a_batch_of_products_in_one_program():
    @triton.jit
    def products(a, out):
        tiles = tl.reshape(tl.load(a + _places(32, 16)), [2, 16, 16])
        tl.store(out + _places(32, 16), tl.reshape(tl.dot(tiles, tiles, input_precision="ieee"), [32, 16]))

    a, out = integers(4, 16, 16), torch.empty(4, 16, 16)
    products[(2,)](a, out)
    assert torch.equal(out, a @ a)


def test_random_numbers_are_philox():
    @triton.jit
    def draw(bits, uniform, seed):
        places = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(bits + places, tl.randint(seed, places))
        tl.store(uniform + places, tl.rand(seed, places))

    bits, uniform = torch.empty(4096, dtype=torch.int32), torch.empty(4096)
    draw[(4,)](bits, uniform, 0)
    assert bits[0] == 0x6627E8D5  # the known answer of Philox4x32-10 for a zero key and counter
    assert_close(uniform, torch.where(bits < 0, ~bits, bits) / 2**31)
    assert abs(uniform.mean() - 0.5) < 0.02


def test_a_scalar_function_mapped_over_a_block():
    @triton.jit
    def kernel(x, y, out):
        places = _places(4, 8)
        tl.store(out + places, tl.map_elementwise(_larger_in_size, tl.load(x + places), tl.load(y + places)))

    x, y, out = integers(3, 8, 8)
    kernel[(2,)](x, y, out)
    assert torch.equal(out, torch.maximum(x.abs(), y.abs()))
