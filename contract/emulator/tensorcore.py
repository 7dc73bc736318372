"""`tl.dot` as Hopper computes it, bit for bit.

One step adds a few exact products to the accumulator. All terms are aligned to the largest exponent among them and
cut toward zero, then summed exactly, and the sum is cut again. The model is MMA-Sim's (arXiv 2511.10909).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
import triton

from tf_contract.emulator import floats
from tf_contract.emulator.findings import Unsupported
from tf_contract.emulator.floats import BF16, F16, F32, F64, as_tensor
from tf_contract.emulator.ir import Op
from tf_contract.emulator.values import expanded
from tf_contract.formats import FLOAT_FORMATS, Array, bits_of, e2m1, e4m3, e5m2, fp16, fp32

TERMS_AT_ONCE = 2**17  # products in one array, so that it stays in the cache
SUMS_AT_ONCE = 2**15
SMALL_OPERANDS = 2**15  # elements of both
WORTH_COMPARING = 2**16  # products
EXPONENT_FIELD = 0x7F800000
WGMMA_COLUMNS = 16 if triton.__version__.startswith("3.6.") else 8  # the narrowest tile that Triton gives to wgmma


@dataclass(frozen=True)
class Unit:
    products: int  # in one step
    aligned_bits: int  # kept below the largest exponent
    result_bits: int
    least_normals: tuple[float, float]  # of the operands: a subnormal is aligned as if it were this large
    into_fp16: bool = False  # each step's sum is then rounded to nearest instead of cut
    interleaved: int = 1  # pairs of neighbouring products are dealt to so many steps in turn


def fp8_unit(a: floats.DType, b: floats.DType) -> Unit:
    return Unit(32, 13, 13, (FLOAT_FORMATS[a].least_normal, FLOAT_FORMATS[b].least_normal))


FP16_UNIT = Unit(16, 25, 23, (fp16.least_normal,) * 2)
BF16_UNIT = Unit(16, 25, 23, (fp32.least_normal,) * 2)
TF32_UNIT = replace(BF16_UNIT, products=8)
WIDENED_FP8_UNIT = replace(FP16_UNIT, interleaved=2)


def _has_wgmma(shape: tuple[int, ...], warps: int) -> bool:
    return len(shape) == 2 and shape[0] % 64 == shape[1] % WGMMA_COLUMNS == warps % 4 == 0


def dot(op: Op, warps: int, a: Array, b: Array, c: Array) -> Array:
    (a_shape, a_dtype, _), (b_shape, b_dtype, _), (shape, dtype, _) = op.types
    a, b = expanded(a, a_shape), expanded(b, b_shape)
    has_wgmma = _has_wgmma(shape, warps)
    if dtype.kind == "i":
        return _dot_of_integers(a, b, c, saturates=not has_wgmma)
    if a_dtype.itemsize <= 2 and a.size + b.size > SMALL_OPERANDS:  # padding is cheapest to drop while it is narrow
        depth = max(_used(bits_of(a), -1), _used(bits_of(b), -2), 1)
        a, b = a[..., :depth], b[..., :depth, :]
    a, b, c = floats.widen(a), floats.widen(b), floats.widen(c)
    if a_dtype == F64:
        return _dot_by_fma(a, b, c)
    if a_dtype == F32:
        precision = op.attribute("inputPrecision", "ieee")
        if precision not in _FP32_DOTS:
            raise Unsupported(f"the emulator cannot run tl.dot with input_precision={precision!r}", op.source)
        return _FP32_DOTS[precision](a, b, c)
    run = int(op.attribute("maxNumImpreciseAcc", "0"))
    if a_dtype.itemsize == 2:
        unit = FP16_UNIT if a_dtype == F16 else BF16_UNIT
    elif not has_wgmma or (run < 32 and dtype == F32):
        unit = WIDENED_FP8_UNIT
    else:
        unit = fp8_unit(a_dtype, b_dtype)
        if dtype == F32 and run <= a_shape[-1]:
            return promoting(unit, a, b, c, -(-run // 32) * 32)
    if dtype == F16:
        return floats.narrow(multiply(replace(unit, result_bits=10, into_fp16=True), a, b, c), F16)
    return multiply(unit, a, b, c)


def scaled_dot(op: Op, warps: int, *operands: Array) -> Array:
    """Hopper has no scaled product: Triton widens each operand to 16 bits, and scales it there."""
    if "k_pack = false" in op.text:
        raise Unsupported("the emulator runs tl.dot_scaled only on operands packed along K", op.source)
    formats = op.attribute("lhs"), op.attribute("rhs")
    dtype, unit = (F16, FP16_UNIT) if "fp16" in formats else (BF16, BF16_UNIT)
    arrays = iter([expanded(array, type.shape) for array, type in zip(operands, op.types, strict=True)])
    has_scales, sides = [" scale %" in text for text in op.text.split(",")[:2]], []
    for format, has_scale, transposed in zip(formats, has_scales, (False, True), strict=True):
        values = next(arrays).swapaxes(-1, -2) if transposed else next(arrays)
        values = _unpacked(values, format, dtype)
        if has_scale:
            values = _scaled(values, next(arrays), op)
        sides.append(floats.widen(values))
    # Triton swaps the operands if only the right one has scales.
    shape = op.types[-1].shape[:: -1 if has_scales == [False, True] else 1]
    if not _has_wgmma(shape, warps):
        unit = replace(unit, interleaved=max({"e2m1": 4, "e4m3": 2, "e5m2": 2}.get(format, 1) for format in formats))
    return multiply(unit, sides[0], sides[1].swapaxes(-1, -2), next(arrays))


def _unpacked(values: Array, format: str, dtype: floats.DType) -> Array:
    if format == "e2m1":
        nibbles = np.stack([bits_of(values) & 15, bits_of(values) >> 4], axis=-1).reshape(*values.shape[:-1], -1)
        return floats.narrow(nibbles.view(e2m1.dtype).astype(F32), dtype)
    return floats.convert(
        values.view({"e4m3": e4m3.dtype, "e5m2": e5m2.dtype, "bf16": BF16, "fp16": F16}[format]), dtype
    )


def _scaled(values: Array, scales: Array, op: Op) -> Array:
    if scales.dtype != np.int8:
        raise Unsupported("the emulator runs tl.dot_scaled only with E8M0 scales", op.source)
    factors = (bits_of(scales).astype(np.uint32) << 23).view(F32)  # so byte 0 is zero, and not 2^-127
    if op.attribute("fastMath") != "true":
        factors[scales == -1] = np.nan
    factors = np.repeat(floats.narrow(factors, values.dtype), values.shape[-1] // scales.shape[-1], axis=-1)
    return floats.rounding_once(np.multiply)(values, factors)


def promoting(unit: Unit, a: Array, b: Array, c: Array, run: int) -> Array:
    """Sum each `run` products on the tensor core, and add them to `c` in fp32."""
    for start in range(0, a.shape[-1], run):
        c = c + multiply(unit, a[..., start : start + run], b[..., start : start + run, :])
    return c


def _dot_of_integers(a: Array, b: Array, c: Array, *, saturates: bool) -> Array:
    exact = F32 if a.shape[-1] <= 2**10 else F64
    a, b, limits = a.astype(exact), b.astype(exact), np.iinfo(np.int32)
    if not saturates or max(int(c.max()), -int(c.min())) + 2**14 * a.shape[-1] <= limits.max:
        return c + (a @ b).astype(np.int64 if exact == F64 else np.int32).astype(np.int32, copy=False)
    for start in range(0, a.shape[-1], 32):
        step = a[..., start : start + 32] @ b[..., start : start + 32, :]
        c = np.clip(c + step.astype(np.int64), limits.min, limits.max)
    return c.astype(np.int32)


def _dot_by_fma(a: Array, b: Array, c: Array) -> Array:
    if a.dtype == F32 and _loses_nothing(TF32_UNIT, a, b, c) and not floats.has_doubtful_zero(c, is_maximum=True):
        return a @ b + c
    if not floats.torch_fuses(a.dtype):
        for depth in range(a.shape[-1]):
            c = floats.fma(a[..., depth, None], b[..., None, depth, :], c)
        return c
    result = np.array(np.broadcast_to(c, _result_shape(a, b, c)), order="C")
    left, right, sums = (as_tensor(x) for x in (*_by_depth(a, b, result), result.reshape(-1, *result.shape[-2:])))
    count = max(2 * SUMS_AT_ONCE // sums[0].numel(), 1)
    for some, lefts, rights in zip(sums.split(count), left.split(count, 1), right.split(count, 1), strict=True):
        for column, row in zip(lefts.unsqueeze(3), rights.unsqueeze(2), strict=True):
            some.addcmul_(column, row)
    return result


def _as_tf32(values: Array) -> Array:
    return _cut(values, 10)


def _nearest_tf32(values: Array) -> Array:
    """Ties go away from zero."""
    return np.where(np.isfinite(values), _as_tf32((bits_of(values) + np.uint32(0x1000)).view(F32)), values)


def _nearest_bf16(values: Array) -> Array:
    return floats.widen(floats.narrow(values, BF16))


def _in_pieces(unit: Unit, rounding: Callable[[Array], Array], *pairs: tuple[int, int]) -> Callable[..., Array]:
    """A product of fp32 operands split into narrower pieces. `pairs` are the corrections, in the order of summing."""

    def pieces(values: Array) -> list[Array]:
        found = [rounding(values)]
        for _ in range(max(map(max, pairs))):
            values = values - found[-1]
            found.append(_as_tf32(values) if unit is TF32_UNIT else rounding(values))
        return found

    def compute(a: Array, b: Array, c: Array) -> Array:
        left, right, total = pieces(a), pieces(b), np.zeros((1,) * c.ndim, F32)
        for i, j in pairs:
            total = multiply(unit, left[i], right[j], total)
        return multiply(unit, left[0], right[0], np.where(np.isnan(total), 0, total)) + c

    return compute


_FP32_DOTS: dict[str, Callable[..., Array]] = {
    "ieee": _dot_by_fma,
    "tf32": lambda a, b, c: multiply(TF32_UNIT, _as_tf32(a), _as_tf32(b), c),
    "tf32x3": _in_pieces(TF32_UNIT, _nearest_tf32, (1, 0), (0, 1)),
    "bf16x3": _in_pieces(BF16_UNIT, _nearest_bf16, (1, 0), (0, 1)),
    "bf16x6": _in_pieces(BF16_UNIT, _nearest_bf16, (1, 1), (2, 0), (0, 2), (1, 0), (0, 1)),
}


def multiply(unit: Unit, a: Array, b: Array, c: Array | None = None) -> Array:
    """`a @ b + c` in fp32, for fp32 `a [..., M, K]` and `b [..., K, N]` that hold the unit's operands exactly."""
    c = np.zeros((1,) * a.ndim, F32) if c is None else c
    if a.size + b.size <= SMALL_OPERANDS and _loses_nothing(unit, a, b, c):  # not worth trimming
        return a @ b + (c + np.float32(0))
    operands, finite = (a, b, c), [np.isfinite(x) for x in (a, b, c)]
    if all(each.all() for each in finite):
        return _finite_product(unit, a, b, c)
    sums = _finite_product(unit, *map(_keeping, operands, finite))
    specials = _special_sums(a, b) + _keeping(c, ~finite[2])
    if (np.isinf(sums) & (sums == -specials)).any():  # NaN, if the sum overflows before the other infinity comes
        return _in_steps(unit, a, b, c)
    return np.where(specials == 0, sums, specials)


def _keeping(values: Array, kept: Array) -> Array:
    """With zeros in place of the rest."""
    return (bits_of(values) * kept).view(F32)


def _special_sums(a: Array, b: Array) -> Array:
    """What the products that are not finite add up to; zero where there are none."""
    rows, columns = np.isnan(a).any(axis=-1, keepdims=True), np.isnan(b).any(axis=-2, keepdims=True)
    sums = np.where(rows, np.float32(np.nan), 0) + np.where(columns, np.float32(np.nan), 0)
    # Counted, as a BLAS may skip the zero that an infinity meets.
    for left, right, turned in ((a, b, False), (b.swapaxes(-1, -2), a.swapaxes(-1, -2), True)):
        if (infinite := np.isinf(left)).any():
            count = infinite.sum(axis=-1, keepdims=True, dtype=F32)
            signs = _signs(_keeping(left, infinite)) @ _signs(right)
            found = _keeping(signs * np.inf, count > 0) * (np.abs(signs) == count)  # else NaN, as 0 * inf is
            sums = sums + (found.swapaxes(-1, -2) if turned else found)
    return sums


def _signs(values: Array) -> Array:
    return np.subtract(values > 0, values < 0, dtype=F32)


def _finite_product(unit: Unit, a: Array, b: Array, c: Array) -> Array:
    # Padding is usual, and costs as much as data unless it is trimmed.
    rows, columns = _used(a, -2), _used(b, -1)
    depth = rows and columns and min(_used(a[..., :rows, :], -1), _used(b[..., :columns], -2))
    if (rows, columns, depth) == (a.shape[-2], b.shape[-1], a.shape[-1]):
        return _product(unit, a, b, c)
    result = np.add(_cut(c, unit.result_bits), np.float32(0), out=np.empty(_result_shape(a, b, c), F32))
    if depth:
        corner = _product(unit, a[..., :rows, :depth], b[..., :depth, :columns], c[..., :rows, :columns])
        result[..., :rows, :columns] = corner
    return result


def _result_shape(a: Array, b: Array, c: Array) -> tuple[int, ...]:
    return (*map(max, a.shape[:-2], b.shape[:-2], c.shape[:-2]), a.shape[-2], b.shape[-1])


def _used(operand: Array, axis: int) -> int:
    """The length along `axis` up to the last entry that is not zero."""
    if (operand[..., -1] if axis == -1 else operand[..., -1, :]).any():
        return int(operand.shape[axis])
    others = tuple(each for each in range(operand.ndim) if each != axis % operand.ndim)
    return int(np.flatnonzero(operand.any(axis=others)).max(initial=-1)) + 1


def _cut(values: Array, fraction_bits: int) -> Array:
    dropped = (23 if values.dtype == F32 else 52) - fraction_bits
    return (values.view(f"i{values.itemsize}") & -(1 << dropped)).view(values.dtype) if dropped else values


def _grain(values: Array) -> tuple[float, float]:
    """The largest power of two that divides all values, or zero if they span over 31 bits; and the largest size."""
    peak = max(float(values.max()), -float(values.min()))
    if not 2.0**-70 < peak < 2.0**30:
        return (np.inf if peak == 0 else 0.0), peak
    shift = 31 - math.frexp(peak)[1]
    scaled = values * np.float32(2.0**shift)
    units = scaled.astype(np.int32)
    together = int(np.bitwise_or.reduce(units, axis=None))
    return (together & -together) * 2.0**-shift if (units.astype(F32) == scaled).all() else 0.0, peak


def _loses_nothing(unit: Unit, a: Array, b: Array, c: Array) -> bool:
    """Whether every partial sum is a whole number of grains that fits the accumulator. If so, fp32 is exact too."""
    grains = 2.0 ** (unit.result_bits + 1)
    # One row and one column are enough to turn most data away.
    samples = [(a[:1, ..., :1, :], b[:1, ..., :1])] if a.size + b.size > SMALL_OPERANDS else []
    for left, right in (*samples, (a, b)):
        (a_grain, a_peak), (b_grain, b_peak) = _grain(left), _grain(right)
        peak = max(a_peak, unit.least_normals[0]) * max(b_peak, unit.least_normals[1])
        if not peak < a_grain * b_grain * grains:
            return False
    c_grain, c_peak = _grain(c)
    grain, result = min(a_grain * b_grain, c_grain), fp16 if unit.into_fp16 else fp32
    room = min(grain * grains, result.largest)
    if grain < result.least_normal or peak >= room:
        return False
    return bool(peak * a.shape[-1] + c_peak < room or (np.abs(a) @ np.abs(b) + np.abs(c)).max() < room)


def _by_depth(a: Array, b: Array, result: Array, multiple: int = 1) -> list[Array]:
    """Both operands as `[depth, program, row or column]`, with zeros up to a multiple of that depth."""
    arranged, depth = [], a.shape[-1]
    for operand in (a.swapaxes(-1, -2), b):
        padded = np.empty((depth + -depth % multiple, *result.shape[:-2], operand.shape[-1]), a.dtype)
        padded[depth:] = 0
        padded.transpose(*range(1, a.ndim - 1), 0, -1)[..., :depth, :] = operand
        arranged.append(padded.reshape(len(padded), -1, operand.shape[-1]))
    return arranged


def _product(unit: Unit, a: Array, b: Array, c: Array) -> Array:
    if _loses_nothing(unit, a, b, c):
        return a @ b + (c + np.float32(0))
    if math.prod(_result_shape(a, b, c)) * a.shape[-1] < WORTH_COMPARING:
        return _along_the_longer_side(unit, a, b, c)
    # A kernel may also pad by reading rows again, clamped or wrapped around.
    (a, c), rows = _without_repeats(-2, a, c)
    (b, c), columns = _without_repeats(-1, b, c)
    return _along_the_longer_side(unit, a, b, c)[..., rows, :][..., columns]


def _without_repeats(axis: int, operand: Array, c: Array) -> tuple[list[Array], Array | slice]:
    """Both with only the rows or columns that differ in some program, and the index that restores the others."""
    lines = operand[(0,) * (operand.ndim - 2)].swapaxes(axis, -2)
    if (lines[:-1] == lines[-1]).all(axis=1).any():
        firsts: dict[bytes, int] = {}
        twins = np.array([firsts.setdefault(line.tobytes(), index) for index, line in enumerate(lines)])
        if all(x.shape[axis] == 1 or np.array_equal(x.take(twins, axis), x) for x in (operand, c)):
            kept = list(firsts.values())
            return [x if x.shape[axis] == 1 else x.take(kept, axis) for x in (operand, c)], np.searchsorted(kept, twins)
    return [operand, c], slice(None)


def _along_the_longer_side(unit: Unit, a: Array, b: Array, c: Array) -> Array:
    if b.shape[-1] < a.shape[-2]:  # loops are fastest along the last axis
        swapped = replace(unit, least_normals=(unit.least_normals[1], unit.least_normals[0]))
        return _in_steps(swapped, *(each.swapaxes(-1, -2) for each in (b, a, c))).swapaxes(-1, -2)
    return _in_steps(unit, a, b, c)


def _in_steps(unit: Unit, a: Array, b: Array, c: Array) -> Array:
    result = np.array(np.broadcast_to(c, _result_shape(a, b, c)), order="C")
    a, b = (  # as [step, product, program, row or column]
        x.reshape(-1, unit.products // 2, unit.interleaved, 2, *x.shape[1:])
        .swapaxes(1, 2)
        .reshape(-1, unit.products, *x.shape[1:])
        for x in _by_depth(a, b, result, unit.products * unit.interleaved)
    )
    sums = result.reshape(-1, *result.shape[-2:])
    for programs, rows in _tiles(sums.shape, SUMS_AT_ONCE):
        left, right, part = a[:, :, programs, rows], b[:, :, programs], sums[programs, rows]
        powers = [_powers(x, least) for x, least in zip((left, right), unit.least_normals, strict=True)]
        steps = _ordinary_steps if _is_ordinary(unit, powers, part) else _extreme_steps
        part[...] = steps(unit, left, right, powers, part) + np.float32(0)
    return result


def _tiles(shape: tuple[int, ...], size: int) -> list[tuple[slice, slice]]:
    """Programs and rows that hold about `size` elements of an array `[program, row, column]`."""
    rows = max(size // shape[2], 1)
    programs = max(rows // shape[1], 1)
    return [
        (slice(program, program + programs), slice(row, row + rows))
        for program in range(0, shape[0], programs)
        for row in range(0, shape[1], rows)
    ]


def _powers(values: Array, least_normal: float) -> Array:
    """Two to the exponent by which each value is aligned. A zero takes no part, and stays zero."""
    return np.maximum(_cut(np.abs(values), 0), (values != 0) * np.float32(least_normal))


def _is_ordinary(unit: Unit, powers: list[Array], c: Array) -> bool:
    """Whether all is finite and far from the ends of fp32's range, where products of 11-bit operands are exact."""
    a_least, b_least = (2.0 ** ((int((bits_of(x) - np.uint32(1)).min()) + 1 >> 23) - 127) for x in powers)
    a_most, b_most = (float(x.max()) for x in powers)
    if unit.into_fp16 or not (a_least * b_least > 2.0**-75 and a_most * b_most < 2.0**100):
        return False
    sizes = np.abs(c)
    return bool(sizes.max() < 2.0**100 and (bits_of(sizes) - np.uint32(1)).min() >= (127 - 100) << 23)


def _extreme_steps(unit: Unit, a: Array, b: Array, powers: list[Array], c: Array) -> Array:
    """In float64, whose range holds every product."""
    result = fp16 if unit.into_fp16 else fp32
    finite = np.isfinite(a).all() and np.isfinite(b).all()
    # The exponents of float64, split between the sides. A zero's is too low to be the largest.
    exponents = [np.where(x == 0, -2048, (x.view(np.int32) >> 23) + 384).astype(np.int16) for x in powers]
    tiles = _tiles(c.shape, TERMS_AT_ONCE // 2 // unit.products)
    top, units, special = np.empty(c.shape, np.int16), np.empty(c.shape, F64), np.zeros(c.shape, F64)
    for left, right, left_exponents, right_exponents in zip(a.astype(F64), b.astype(F64), *exponents, strict=True):
        for programs, rows in tiles:
            sums = left_exponents[:, programs, rows, None] + right_exponents[:, programs, None]
            np.maximum.reduce(sums, axis=0, out=top[programs, rows], initial=0)
        largest = np.maximum(np.left_shift(top + 1, 52, dtype=np.int64).view(F64), _powers(c, result.least_normal))
        grain = np.maximum(largest, result.least_normal / 2**7) / 2**unit.aligned_bits
        for programs, rows in tiles:
            terms = as_tensor(left[:, programs, rows, None]) * as_tensor(right[:, programs, None])
            if not finite:
                special[programs, rows] = terms.sum(0).numpy()
            units[programs, rows] = terms.mul_(as_tensor(1 / grain[programs, rows])).trunc_().sum(0).numpy()
        total = (units + np.trunc(c / grain)) * grain
        if unit.into_fp16:
            total = fp16.nearest(total)
        else:
            least = fp32.least_normal / 2**unit.result_bits
            total = np.trunc(_cut(total, unit.result_bits) / least) * least
        c = np.where(np.isfinite(special + c), total, special + c).astype(F32)
    return c


def _ordinary_steps(unit: Unit, a: Array, b: Array, powers: list[Array], c: Array) -> Array:
    """In fp32 and int32, with each term counted in units of the last aligned bit."""
    a_weights, b_weights = _weights(powers[0]).transpose(0, 2, 3, 1), _weights(powers[1]).transpose(0, 2, 1, 3)
    units, scale = np.empty(c.shape, np.int32), np.empty(c.shape, F32)
    tiles, left, right = _tiles(c.shape, TERMS_AT_ONCE // unit.products), as_tensor(a), as_tensor(b)
    work = torch.empty((unit.products, *units[tiles[0]].shape), dtype=torch.float32, device="cpu")
    parts = [
        (
            left[:, :, programs, rows, None].unbind(),
            right[:, :, programs, None].unbind(),
            as_tensor(scale[programs, rows]),
            sums := units[programs, rows],
            work[:, : sums.shape[0], : sums.shape[1]],
        )
        for programs, rows in tiles
    ]
    for step, weights in enumerate(map(np.matmul, a_weights, b_weights)):
        top = (weights.view(np.int64) >> 32).astype(np.int32)
        np.maximum(top, c.view(np.int32) & EXPONENT_FIELD, out=top)
        top &= EXPONENT_FIELD
        np.maximum(top, (127 - 100) << 23, out=top)
        np.subtract(np.uint32((2 * 127 + unit.aligned_bits) << 23), bits_of(top), out=bits_of(scale))
        for columns, rows, factors, sums, terms in parts:
            torch.mul(columns[step], rows[step], out=terms).mul_(factors)
            np.add.reduce(terms.numpy().astype(np.int32), axis=0, dtype=np.int32, out=sums)
        total = np.add(np.trunc(c * scale), units, dtype=F32 if unit.aligned_bits < 16 else F64)
        c = _cut(total, unit.result_bits).astype(F32, copy=False) / scale
    return c


def _weights(powers: Array) -> Array:
    """Float64 numbers whose matrix product shows the largest product of two powers, in place of a search.

    Each is about the eighth power, so a step's 32 terms cannot carry the sum up to the next one. Read as an fp32, the
    high half of that sum then has the exponent of the largest product.
    """
    return np.left_shift(powers.view(np.int32), 32, dtype=np.int64).view(F64) * 16.0
