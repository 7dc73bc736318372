"""Functions on intervals, each with the error that its fp32 instruction may have on a GPU.

`ulps` counts last places of an fp32 result, and 0 means exact. An approximate result may flush a subnormal to zero.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from tf_contract.formats import Array, fp32
from tf_contract.interval import NO, Interval, Operand, around, at_corners, interval, where


def approximate(value: Operand, ulps: ArrayLike) -> Interval:
    """`value` as an fp32 instruction that errs by up to `ulps` may give it."""
    value, error = interval(value), np.asarray(ulps, dtype=np.float64)
    if not error.any():
        return value
    moved = around(value, relative=np.minimum(error * 2.0**-fp32.fraction_bits, 1.0))
    tiny = abs(moved).low < fp32.least_normal
    coarse = around(moved, absolute=error * fp32.least_positive * (abs(value).high > 0)) | 0.0
    return fp32(where(tiny, coarse, moved))


def _flushed(value: Operand, ulps: ArrayLike) -> Interval:
    """An approximate instruction may read a subnormal as zero."""
    value = interval(value)
    return where(abs(value).low < fp32.least_normal, value | 0.0, value) if np.any(ulps) else value


def _increasing(function: Callable[[Array], Array], value: Interval, least: float = -np.inf) -> Interval:
    """The range of an increasing function, which is NaN below `least`."""
    low, high = value.ends()
    with np.errstate(all="ignore"):
        ends = np.where(high < least, np.nan, function(np.maximum(low, least))), function(high)
    return Interval(ends[0], np.asarray(ends[1]), value.nan | (low < least), NO)


def div(a: Operand, b: Operand, *, ulps: float = 2) -> Interval:
    """Triton's `/`. The default also covers a product with the rounded reciprocal."""
    return approximate(interval(a) / b, ulps)


def sqrt(x: Operand, *, ulps: float = 2) -> Interval:
    return approximate(_increasing(np.sqrt, _flushed(x, ulps), least=0.0), ulps)


def rsqrt(x: Operand, *, ulps: float = 4) -> Interval:
    """The default covers both the instruction and `1 / sqrt(x)`."""
    root = 1.0 / abs(_increasing(np.sqrt, _flushed(x, ulps), least=0.0))
    return approximate(replace(root, infinite=np.isinf(root.high) & np.signbit(interval(x).low)), ulps)  # -0 gives -Inf


def exp(x: Operand, *, ulps: float | None = None) -> Interval:
    """By default, CUDA's bound for its fast exponential: `x * log2(e)` is rounded first, so the error grows with x."""
    x = interval(x)
    error = 2 + 1.173 * np.fmin(abs(x).high, 128.0) if ulps is None else ulps
    return approximate(_increasing(np.exp, x), error)


def log(x: Operand, *, ulps: float = 3) -> Interval:
    """Near 1, where the result is tiny, the fast logarithm's error is absolute."""
    result = _increasing(np.log, _flushed(x, ulps), least=0.0)
    return approximate(around(result, absolute=2.0**-21.41 * (ulps > 0) * (abs(result).low <= np.log(2))), ulps)


def tanh(x: Operand, *, ulps: float = 2) -> Interval:
    return approximate(_increasing(np.tanh, interval(x)), ulps)


def _wave(function: Callable[[Array], Array], peak: float, x: Interval) -> Interval:
    low, high = x.ends()

    def reaches(phase: float) -> Array:
        return (high > low) & (np.floor((high - phase) / (2 * np.pi)) >= np.ceil((low - phase) / (2 * np.pi)))

    with np.errstate(all="ignore"):
        first, last = function(low), function(high)
        bottom = np.where(reaches(peak + np.pi), -1.0, np.fmin(first, last))
        top = np.where(reaches(peak), 1.0, np.fmax(first, last))
    return Interval(bottom, top, x.nan | x.holds_infinity(), NO)


def sin(x: Operand, *, ulps: float = 2) -> Interval:
    return approximate(_wave(np.sin, np.pi / 2, interval(x)), ulps)


def cos(x: Operand, *, ulps: float = 2) -> Interval:
    return approximate(_wave(np.cos, 0.0, interval(x)), ulps)


def sigmoid(x: Operand) -> Interval:
    """`1 / (1 + exp(-x))` in fp32."""
    return div(1.0, fp32(1.0 + exp(-interval(x))))


def silu(x: Operand, *, ulps: float = 2) -> Interval:
    """`x * sigmoid(x)` or `x / (1 + exp(-x))` in fp32. `ulps` is for that last step."""
    return approximate(sigmoid(x) * x, ulps)


def maximum(a: Operand, b: Operand) -> Interval:
    """Keeps NaN."""
    return at_corners(np.maximum, interval(a), interval(b))


def minimum(a: Operand, b: Operand) -> Interval:
    """Keeps NaN."""
    return at_corners(np.minimum, interval(a), interval(b))


def amax(x: Operand, axis: int = -1, *, keepdims: bool = False) -> Interval:
    """The largest value along an axis: NaN if any is NaN, and -Inf if there are none."""
    x = interval(x).map(lambda part: part)
    low, high = (np.asarray(end.max(axis, keepdims=keepdims, initial=-np.inf)) for end in x.ends())
    return replace(
        x, low=low, high=high, nan=np.asarray(x.nan.any(axis, keepdims=keepdims)), infinite=NO, unrounded=None
    )


def split(x: Operand, parts: int, axis: int = -1) -> list[Interval]:
    """`x` cut into equal parts along an axis."""

    def part(index: int) -> Interval:
        return interval(x).map(lambda whole: np.split(whole, parts, axis)[index])

    return list(map(part, range(parts)))


def concatenate(parts: Sequence[Operand], axis: int = -1) -> Interval:
    whole = [interval(part).map(np.asarray) for part in parts]
    fields = ("low", "high", "nan", "infinite")
    low, high, nan, infinite = (np.concatenate([getattr(part, name) for part in whole], axis) for name in fields)
    return Interval(low, high, nan, infinite)


def stack(parts: Sequence[Operand], axis: int = -1) -> Interval:
    return concatenate([interval(part).map(lambda array: np.expand_dims(array, axis)) for part in parts], axis)
