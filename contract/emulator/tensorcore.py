"""`tl.dot` as Hopper computes it, bit for bit.

One step adds a few exact products to the accumulator. All terms are aligned to the largest exponent among them and
cut toward zero, then summed exactly, and the sum is cut again. The model is MMA-Sim's (arXiv 2511.10909).
"""

from dataclasses import dataclass

import numpy as np

from tf_contract.emulator import floats
from tf_contract.emulator.findings import Unsupported
from tf_contract.emulator.floats import F32, F64
from tf_contract.emulator.ir import Op
from tf_contract.emulator.values import expanded
from tf_contract.formats import FLOAT_FORMATS, Array, bits_of, exponent, fp16, fp32
from tf_contract.sums import lowest_bit

NO_EXPONENT = -4000  # of a zero, which takes no part in alignment
TERMS_AT_ONCE = 2**16  # products in one array, so that it stays in the cache


@dataclass(frozen=True)
class Unit:
    products: int  # in one step
    aligned_bits: int  # kept below the largest exponent
    result_bits: int
    least_exponent: int  # of a normal operand


def fp8_unit(dtype: floats.DType) -> Unit:
    return Unit(32, 13, 13, FLOAT_FORMATS[dtype].least_exponent)


FP16 = Unit(16, 25, 23, fp16.least_exponent)
BF16 = Unit(16, 25, 23, fp32.least_exponent)
TF32 = Unit(8, 25, 23, fp32.least_exponent)


def dot(op: Op, warps: int, a: Array, b: Array, c: Array) -> Array:
    (a_shape, dtype, _), (b_shape, _, _), (shape, result_dtype, _) = op.types
    a, b = expanded(a, a_shape), expanded(b, b_shape)
    if dtype.kind == "i":
        return c + (a.astype(F64) @ b.astype(F64)).astype(np.int64).astype(result_dtype)
    a, b, c = floats.widen(a), floats.widen(b), floats.widen(c)
    precision = op.attribute("inputPrecision", "ieee")
    if dtype == F64 or (dtype == F32 and precision != "tf32"):
        return _dot_by_fma(a, b, c) if precision == "ieee" and dtype == F32 else _dot_in_float64(a, b, c, precision, op)
    if result_dtype == fp16.dtype:
        return _dot_into_fp16(a, b, c)
    if dtype == F32:
        return multiply(TF32, _as_tf32(a), _as_tf32(b), c)
    if dtype.itemsize == 2:
        return multiply(FP16 if dtype == fp16.dtype else BF16, a, b, c)
    run = int(op.attribute("maxNumImpreciseAcc", "0"))
    if len(shape) > 2 or shape[0] % 64 or shape[1] % 8 or warps % 4 or run < 32:
        return multiply(FP16, a, b, c)  # no wgmma for this tile, so Triton widens the operands
    return promoting(fp8_unit(dtype), a, b, c, run)


def promoting(unit: Unit, a: Array, b: Array, c: Array, run: int) -> Array:
    """Sum each `run` products on the tensor core, and add them to `c` in fp32. A longer run never promotes."""
    depth = a.shape[-1]
    if run > depth:
        return multiply(unit, a, b, c)
    zero = np.zeros((1,) * c.ndim, F32)
    for start in range(0, depth, run):
        c = c + multiply(unit, a[..., start : start + run], b[..., start : start + run, :], zero)
    return c


def _as_tf32(values: Array) -> Array:
    return (bits_of(values) & np.uint32(0xFFFFE000)).view(F32)


def _dot_by_fma(a: Array, b: Array, c: Array) -> Array:
    for depth in range(a.shape[-1]):
        c = floats.fma(a[..., depth, None], b[..., None, depth, :], c)
    return c


def _dot_in_float64(a: Array, b: Array, c: Array, precision: str, op: Op) -> Array:
    if precision not in ("ieee", "tf32", "tf32x3", "bf16x6"):
        raise Unsupported(f"the emulator cannot run tl.dot with input_precision={precision!r}", op.source)
    return (a.astype(F64) @ b.astype(F64) + c).astype(c.dtype)


def _dot_into_fp16(a: Array, b: Array, c: Array) -> Array:
    for start in range(0, a.shape[-1], FP16.products):
        step = slice(start, start + FP16.products)
        c = fp16.nearest(a[..., step].astype(F64) @ b[..., step, :].astype(F64) + c)
    return floats.narrow(c, fp16.dtype)


def multiply(unit: Unit, a: Array, b: Array, c: Array) -> Array:
    """`a @ b + c` in fp32, for `a [..., M, K]` and `b [..., K, N]` that hold the unit's operands exactly."""
    # Padding is usual, and costs as much as data unless it is trimmed.
    rows, columns = _used(a, -2), _used(b, -1)
    depth = -(-min(_used(a, -1), _used(b, -2)) // unit.products) * unit.products
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2], c.shape[:-2]), a.shape[-2], b.shape[-1])
    result = _cut(np.broadcast_to(c, shape), unit.result_bits) + np.float32(0)
    finite = [np.isfinite(each) for each in (a, b, c)]
    special = None
    if not all(each.all() for each in finite):
        special = a.astype(F64) @ b.astype(F64) + c
        a, b, result = np.where(finite[0], a, 0), np.where(finite[1], b, 0), np.where(finite[2], result, 0)
    if rows and columns and depth:
        corner = result[..., :rows, :columns]
        corner[...] = _steps(unit, a[..., :rows, :depth].astype(F64), b[..., :depth, :columns].astype(F64), corner)
    return result if special is None else np.where(np.isfinite(special), result, special).astype(F32)


def _used(operand: Array, axis: int) -> int:
    """The length along `axis` up to the last entry that is not zero."""
    if operand.take(-1, axis).any():
        return int(operand.shape[axis])
    others = tuple(each for each in range(operand.ndim) if each != axis % operand.ndim)
    return int(np.flatnonzero(operand.any(axis=others)).max(initial=-1)) + 1


def _cut(values: Array, fraction_bits: int) -> Array:
    dropped = np.finfo(values.dtype).nmant - fraction_bits
    return (bits_of(values) >> dropped << dropped).view(values.dtype) if dropped else values


def _exponents(values: Array, least: int) -> Array:
    return np.where(values == 0, NO_EXPONENT, np.maximum(exponent(values), least))


def _steps(unit: Unit, a: Array, b: Array, c: Array) -> Array:
    c = c.astype(F64)
    a_unit, b_unit = lowest_bit(a).min(), lowest_bit(b).min()
    grain = min(a_unit * b_unit, lowest_bit(c).min())
    least_normal = 2.0**unit.least_exponent
    peaks = [max(np.abs(each).max(), least_normal) for each in (a, b)]
    room = grain * 2.0 ** (unit.result_bits + 1)
    if peaks[0] * peaks[1] < room and grain >= fp32.least_positive and (np.abs(a) @ np.abs(b) + np.abs(c)).max() < room:
        return a @ b + c  # no cut can lose a bit

    a_exponents, b_exponents = _exponents(a, unit.least_exponent), _exponents(b, unit.least_exponent)
    for start in range(0, a.shape[-1], unit.products):
        step = slice(start, start + unit.products)
        top = _largest_sum(a_exponents[..., step], b_exponents[..., step, :])
        top = np.maximum(np.maximum(top, _exponents(c, fp32.least_exponent)), -300)
        to_units = np.ldexp(1.0, unit.aligned_bits - top)
        if np.min(to_units) * a_unit * b_unit >= 1:  # no product is cut
            units = a[..., step] @ b[..., step, :] * to_units
        else:
            units = _sum_of_cut_products(a[..., step], b[..., step, :], to_units)
        c = _cut((units + np.trunc(c * to_units)) / to_units, unit.result_bits)
        if top.min() < fp32.least_exponent + unit.aligned_bits:
            c = np.trunc(c / fp32.least_positive) * fp32.least_positive
    return c


def _largest_sum(a: Array, b: Array) -> Array:
    """`max over k of a[m, k] + b[k, n]`.

    A matrix product of 64 to these powers has its largest term's exponent, as a step has fewer than 64 terms.
    """
    a_top, b_top = a.max(axis=-1, keepdims=True), b.max(axis=-2, keepdims=True)
    lows = [np.where(each == NO_EXPONENT, 0, each - top).min() for each, top in ((a, a_top), (b, b_top))]
    if 6 * sum(lows) < -1000:
        return (a[..., :, :, None] + b[..., None, :, :]).max(axis=-2)
    weights = np.ldexp(1.0, 6 * (a - a_top)) @ np.ldexp(1.0, 6 * (b - b_top))
    return np.where(weights == 0, NO_EXPONENT, exponent(weights) // 6 + a_top + b_top)


def _sum_of_cut_products(a: Array, b: Array, to_units: Array) -> Array:
    # Products of 11-bit operands are exact in fp32, which is twice as fast, unless their range is extreme.
    live = to_units[to_units < 2.0**300]
    if live.size and max(live.max(), 1 / live.min(), np.abs(a).max(), np.abs(b).max()) < 2.0**90:
        a, b, to_units = a.astype(F32), b.astype(F32), np.minimum(to_units, 2.0**90).astype(F32)
    (rows, columns), batch, depth = to_units.shape[-2:], to_units.shape[:-2], a.shape[-1]
    a = np.broadcast_to(a, (*batch, rows, depth)).reshape(-1, rows, depth).transpose(2, 0, 1)[..., None]
    b = np.broadcast_to(b, (*batch, depth, columns)).reshape(-1, depth, columns).transpose(1, 0, 2)[:, :, None]
    a, b, to_units = np.ascontiguousarray(a), np.ascontiguousarray(b), to_units.reshape(-1, rows, columns)
    units = np.empty(to_units.shape, np.int32)
    tile_rows = max(TERMS_AT_ONCE // (depth * columns), 1)
    programs = max(tile_rows // rows, 1)
    for program in range(0, len(units), programs):
        some = slice(program, program + programs)
        for row in range(0, rows, tile_rows):
            part = slice(row, row + tile_rows)
            terms = a[:, some, part] * b[:, some]
            terms *= to_units[some, part]
            terms.astype(np.int32).sum(axis=0, dtype=np.int32, out=units[some, part])
    return units.reshape(*batch, rows, columns)
