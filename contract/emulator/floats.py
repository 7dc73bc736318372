"""Floating-point conversions and instructions as an H100 carries them out."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tf_contract.formats import FLOAT_FORMATS, Array, bf16, bits_of, exponent, fp32

DType = np.dtype[Any]
F32, F64 = np.dtype(np.float32), np.dtype(np.float64)


@cache
def _decoding_table(dtype: DType) -> Array:
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(F32)


@cache
def _fp8_encoding_table(dtype: DType) -> Array:
    """The code for each top half of an fp32."""
    halves = np.arange(2**16, dtype=np.uint16).view(bf16.dtype).astype(F64)
    return bits_of(FLOAT_FORMATS[dtype].nearest(halves, saturate=True).astype(F32).astype(dtype))


def widen(values: Array) -> Array:
    """Exactly the same numbers, in fp32 or wider."""
    if values.dtype.itemsize >= 4:
        return values
    if values.dtype == bf16.dtype:
        return np.left_shift(bits_of(values), 16, dtype=np.uint32).view(F32)
    return _decoding_table(values.dtype).take(bits_of(values), mode="wrap")


def narrow(values: Array, dtype: DType) -> Array:
    """Round fp32 or fp64 once, to nearest even. FP8 saturates, infinities too, and keeps NaN."""
    if values.dtype == dtype or dtype.itemsize >= 4:
        return values.astype(dtype, copy=False)
    if values.dtype == F64:
        values = FLOAT_FORMATS[dtype].nearest(values).astype(F32)
    if dtype.itemsize == 2:
        return values.astype(dtype)
    # The low half only matters as a sticky bit, far below FP8's last place.
    bits = bits_of(values)
    sticky = bits & 0xFFFF
    sticky += 0xFFFF
    sticky |= bits
    sticky >>= 16
    return _fp8_encoding_table(dtype).take(sticky, mode="wrap").view(dtype)


def narrow_toward_zero(values: Array, dtype: DType) -> Array:
    format, exact = FLOAT_FORMATS[dtype], values.astype(F64)
    spacing = format.spacing(exact)
    cut = np.clip(np.trunc(exact / spacing) * spacing, -format.largest, format.largest)
    return np.where(np.isinf(exact), exact, cut).astype(F32).astype(dtype)


def rounding_once(function: Callable[..., Array]) -> Callable[..., Array]:
    """Compute in fp32 and round back. fp32 has over twice the bits of any narrow format, so that rounds only once."""

    def compute(first: Array, *others: Array) -> Array:
        if first.dtype.itemsize >= 4:
            return function(first, *others)
        return narrow(function(widen(first), *map(widen, others)), first.dtype)

    return compute


def flushed(values: Array) -> Array:
    return np.where(np.abs(values) < fp32.least_normal, values * 0, values) if values.dtype == F32 else values


def divide(a: Array, b: Array) -> Array:
    """`div.full.f32`: a product with the reciprocal, after bringing the divisor into its range."""
    if b.dtype == F64:
        return a / b
    magnitude = np.abs(b)
    large, small = magnitude > 2.0**126, magnitude < fp32.least_normal
    if large.any() or small.any():
        factor = np.where(large, 0.25, np.where(small, 2.0**24, 1.0)).astype(F32)
        a, b = a * factor, b * factor
    return a * (1 / b)


def fma(a: Array, b: Array, c: Array) -> Array:
    if a.dtype == F64:
        return _fma_of_doubles(a, b, c)
    product, addend = np.multiply(widen(a), widen(b), dtype=F64), widen(c).astype(F64)
    total = product + addend
    # Where float64 rounded the sum, make it odd, so that the second rounding cannot meet a false tie.
    part = total - product
    lost = (product - (total - part)) + (addend - part)
    if (inexact := np.abs(lost) > 0).any():
        total = np.where(inexact & (bits_of(total) & 1 == 0), np.nextafter(total, lost * np.inf), total)
    return narrow(total, a.dtype)


@np.vectorize
def _fma_of_doubles(a: float, b: float, c: float) -> float:
    from fractions import Fraction

    rough = a * b + c
    return float(Fraction(a) * Fraction(b) + Fraction(c)) or rough * 0 if np.isfinite(rough) else rough


def extremum(pick: np.ufunc) -> Callable[[Array, Array], Array]:
    """A maximum or minimum for which -0 is below +0. NumPy returns either."""
    is_maximum = pick in (np.maximum, np.fmax)

    def compute(a: Array, b: Array) -> Array:
        result = pick(a, b)
        if not has_doubtful_zero(result, is_maximum):
            return result
        signs = (np.bitwise_and if is_maximum else np.bitwise_or)(bits_of(a), bits_of(b))
        return np.where(a == b, signs.view(a.dtype), result)

    return rounding_once(compute)


def has_doubtful_zero(result: Array, is_maximum: bool) -> bool:
    return bool((bits_of(result) == is_maximum << (8 * result.dtype.itemsize - 1)).any())


def to_integer(values: Array, dtype: DType, *, signed: bool) -> Array:
    """Cut toward zero and saturate. There is no 8-bit conversion: that goes through 16 bits and then wraps."""
    if dtype == np.bool_:
        return widen(values) != 0
    through = np.dtype(f"{'i' if signed else 'u'}{max(dtype.itemsize, 2)}")
    limits, exact = np.iinfo(through), widen(values).astype(F64)
    result = np.clip(exact, limits.min, np.nextafter(limits.max + 1.0, 0)).astype(through)
    result[exact >= limits.max] = limits.max
    wide = values.dtype == F64 or through.itemsize == 8
    result[np.isnan(exact)] = np.array(1 << (8 * through.itemsize - 1), np.uint64).astype(through) if wide else 0
    return result.astype(dtype)


def from_integer(values: Array, dtype: DType) -> Array:
    if dtype.itemsize >= 4:
        return values.astype(dtype)
    return narrow(values.astype(F32 if values.dtype.itemsize <= 2 else F64), dtype)


def ilogb(values: Array) -> Array:
    finite = np.where(np.isinf(values), 2**31 - 1, exponent(values))
    return np.where((values == 0) | np.isnan(values), -(2**31), finite).astype(np.int32)
