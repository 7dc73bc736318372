"""`tl.dot` as Hopper computes it, bit for bit.

One step adds a few exact products to the accumulator. All terms are aligned to the largest exponent among them and
cut toward zero, then summed exactly, and the sum is cut again. The model is MMA-Sim's (arXiv 2511.10909).
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from tf_contract.emulator import floats
from tf_contract.emulator.findings import Unsupported
from tf_contract.emulator.floats import F32, F64
from tf_contract.emulator.ir import Op
from tf_contract.emulator.values import expanded
from tf_contract.formats import FLOAT_FORMATS, Array, bits_of, exponent, fp16, fp32

NO_EXPONENT = -4000  # of a zero, which takes no part in alignment
LEAST_ALIGNMENT = -133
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
    """`a @ b + c` in fp32, for fp32 `a [..., M, K]` and `b [..., K, N]` that hold the unit's operands exactly."""
    # Padding is usual, and costs as much as data unless it is trimmed.
    rows, columns = _used(a, -2), _used(b, -1)
    depth = -(-min(_used(a, -1), _used(b, -2)) // unit.products) * unit.products
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2], c.shape[:-2]), a.shape[-2], b.shape[-1])
    result = np.add(_cut(c, unit.result_bits), np.float32(0), out=np.empty(shape, F32))
    finite = [np.isfinite(each) for each in (a, b, c)]
    special = None
    if not all(each.all() for each in finite):
        special = a.astype(F64) @ b.astype(F64) + c
        a, b, result = np.where(finite[0], a, 0), np.where(finite[1], b, 0), np.where(finite[2], result, 0)
    if rows and columns and depth:
        a, b, corner = a[..., :rows, :depth], b[..., :depth, :columns], result[..., :rows, :columns]
        corner[...] = a @ b + corner if _loses_nothing(unit, a, b, corner) else _in_steps(unit, a, b, corner)
    return result if special is None else np.where(np.isfinite(special), result, special).astype(F32)


def _used(operand: Array, axis: int) -> int:
    """The length along `axis` up to the last entry that is not zero."""
    if (operand[..., -1] if axis == -1 else operand[..., -1, :]).any():
        return int(operand.shape[axis])
    others = tuple(each for each in range(operand.ndim) if each != axis % operand.ndim)
    return int(np.flatnonzero(operand.any(axis=others)).max(initial=-1)) + 1


def _cut(values: Array, fraction_bits: int) -> Array:
    dropped = np.finfo(values.dtype).nmant - fraction_bits
    return (bits_of(values) >> dropped << dropped).view(values.dtype) if dropped else values


def _grain(values: Array) -> float:
    """A power of two that divides every value, and the largest one if the values lie within 31 bits of each other."""
    shift = 30 - int(exponent(np.abs(values).max()))
    if abs(shift) > 100:
        return 0.0
    scaled = values * np.float32(2.0**shift)
    units = scaled.astype(np.int32)
    together = int(np.bitwise_or.reduce(units, axis=None))
    return (together & -together or np.inf) * 2.0**-shift if (units == scaled).all() and shift >= 0 else 0.0


def _loses_nothing(unit: Unit, a: Array, b: Array, c: Array) -> bool:
    """Whether every partial sum is a whole number of grains that fits the accumulator. If so, fp32 is exact too."""
    grain = _grain(b)
    grain = grain and grain * _grain(a)
    if not fp32.least_normal <= grain < np.inf:
        return False
    a, b, least_normal = np.abs(a), np.abs(b), 2.0**unit.least_exponent
    peak = max(float(a.max()), least_normal) * max(float(b.max()), least_normal)
    room = min(grain, _grain(c)) * 2.0 ** (unit.result_bits + 1)
    return peak < room and bool(peak * a.shape[-1] + np.abs(c).max() < room or (a @ b + np.abs(c)).max() < room)


def _in_steps(unit: Unit, a: Array, b: Array, c: Array) -> Array:
    batch, (rows, columns) = c.shape[:-2], c.shape[-2:]
    if columns < rows:  # NumPy is fastest along the last axis
        return _in_steps(unit, *(each.swapaxes(-1, -2) for each in (b, a, c))).swapaxes(-1, -2)
    # As [step, product, program, row or column].
    a, b = (
        np.ascontiguousarray(np.moveaxis(np.broadcast_to(x, (*batch, *x.shape[-2:])), axis, 0)).reshape(
            x.shape[axis] // unit.products, unit.products, -1, length
        )
        for x, axis, length in ((a, -1, rows), (b, -2, columns))
    )
    tops = _largest_powers(_exponents(a, unit.least_exponent), _exponents(b, unit.least_exponent))
    c = c.reshape(-1, rows, columns).astype(F64)
    # Products of 11-bit operands are exact in fp32, which is twice as fast, unless their range is extreme.
    if max(tops.max(), np.abs(c).max()) > 2.0**90 or tops.min(where=tops > 0, initial=1.0) < 2.0**-70:
        a, b = a.astype(F64), b.astype(F64)
    np.maximum(tops, 2.0**LEAST_ALIGNMENT, out=tops)
    for a_step, b_step, top in zip(a, b, tops, strict=True):
        to_units = 2.0**unit.aligned_bits / np.maximum(top, _cut(np.abs(c), 0))
        factor = to_units if a.dtype == F64 else np.minimum(to_units, 2.0**100).astype(F32)
        c = _cut((np.trunc(c * to_units) + _sum_of_cut_products(a_step, b_step, factor)) / to_units, unit.result_bits)
        if a.dtype == F64:
            c = np.trunc(c / fp32.least_positive) * fp32.least_positive
    return (c + 0.0).reshape(*batch, rows, columns)


def _exponents(values: Array, least: int) -> Array:
    biased = (values.view(np.int32) >> 23) & 0xFF
    return np.where(values == 0, NO_EXPONENT, np.maximum(biased - 127, least))


def _largest_powers(a: Array, b: Array) -> Array:
    """Two to the largest `a[step, k, program, m] + b[step, k, program, n]` over k; zero if all products are zero.

    A matrix product of 64 to these powers has its largest term's exponent, as a step has fewer than 64 terms.
    """
    a_top, b_top = int(a.max()), int(b.max())
    spread = a_top + b_top - sum(int(each.min(where=each != NO_EXPONENT, initial=127)) for each in (a, b))
    if 6 * spread > 1000:
        return _two_to(reduce(np.maximum, (a[:, k, :, :, None] + b[:, k, :, None, :] for k in range(a.shape[1]))))
    weights = _two_to(6 * (a - a_top)).transpose(0, 2, 3, 1) @ _two_to(6 * (b - b_top)).transpose(0, 2, 1, 3)
    by_biased_exponent = _two_to((np.arange(2048) - 1023) // 6 + a_top + b_top)
    by_biased_exponent[0] = 0.0
    return by_biased_exponent.take(weights.view(np.int64) >> 52, mode="wrap")


def _two_to(exponents: Array) -> Array:
    return np.left_shift(np.maximum(exponents + 1023, 0), 52, dtype=np.int64).view(F64)


def _sum_of_cut_products(a: Array, b: Array, to_units: Array) -> Array:
    (depth, programs, rows), columns = a.shape, b.shape[-1]
    units = np.empty(to_units.shape, np.int32)
    tile_rows = max(TERMS_AT_ONCE // (depth * columns), 1)
    tile_programs = max(tile_rows // rows, 1)
    for program in range(0, programs, tile_programs):
        some = slice(program, program + tile_programs)
        for row in range(0, rows, tile_rows):
            part = slice(row, row + tile_rows)
            terms = np.einsum("kpm,kpn->kpmn", a[:, some, part], b[:, some])
            terms *= to_units[some, part]
            np.add.reduce(terms.astype(np.int32), axis=0, dtype=np.int32, out=units[some, part])
    return units
