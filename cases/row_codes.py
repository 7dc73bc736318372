"""What the FP8 row quantizers share: the rules for a scale and its codes, and inputs that strain them."""

from collections.abc import Iterator

import numpy as np

import tf_contract as tc
from tf_contract import Array

SLACK = 2.0**-20  # room for an approximate division, or a reciprocal and a product
LARGEST = tc.e4m3.largest


def finite_amax(x: Array) -> Array:
    return np.where(np.isfinite(x), np.abs(x), 0.0).max(axis=1, keepdims=True, initial=0.0)


def is_exact(amax: Array) -> Array:
    """Whether amax is 448 * 2^k, so that scaling loses nothing."""
    return np.frexp(amax)[0] == np.frexp(LARGEST)[0]


def scale_for(amax: Array, exact: Array) -> tc.Interval:
    return tc.around(amax / LARGEST, relative=np.where(exact, 0.0, SLACK))


def code_rules(x: Array, codes: Array, scale: Array, exact: Array, where: Array) -> Iterator[tc.Expectation]:
    accepted = tc.e4m3.round(tc.around(x / scale, relative=np.where(exact, 0.0, SLACK))).with_signed_zeros()
    yield tc.expect("codes", accepted, "a code is x / scale rounded to nearest even, with x's sign", where=where)


def with_peaks(draw: tc.Draw, values: Array) -> Array:
    """Most rows get one value that dominates, at an edge, so that a part of the row left out changes the scale."""
    rows, width = values.shape
    if width and draw.style != "ties":
        chosen = np.flatnonzero(np.arange(rows) % 4 != 3)
        peaks = draw.signs(len(chosen)) * draw.uniform(6, 40, len(chosen))
        # Through fp32, since releases of ml_dtypes differ on whether a cast from float64 rounds once or twice.
        values[chosen, draw.places(width, len(chosen))] = peaks.astype(np.float32).astype(values.dtype)
    return values


def on_midpoints(draw: tc.Draw, format: tc.FloatFormat, rows: int, width: int) -> Array:
    """Rows with an amax of 448 * 2^k, full of midpoints between codes, their nearest neighbours, and zeros."""
    midpoints = tc.e4m3.midpoints()
    step = format.spacing(midpoints)
    values = draw.choice(
        np.concatenate([midpoints, midpoints, midpoints - step, midpoints + step, [0.0, -0.0]]), rows, width
    )
    values[np.arange(rows), draw.places(width, rows)] = LARGEST * draw.signs(rows)
    reach = min(-format.least_exponent // 3, 30)
    return format.array(np.ldexp(values, draw.integers(-reach, reach, rows, 1)))


def near_midpoints(draw: tc.Draw, format: tc.FloatFormat, rows: int, width: int) -> Array:
    """Rows whose scale is no power of two, with values on a scaled midpoint or just outside the slack around it."""
    offsets = draw.choice([0.0, 0.0, 2 * SLACK, -2 * SLACK], rows, width)
    values = draw.choice(tc.e4m3.midpoints(), rows, width) * (1 + offsets)
    values[np.arange(rows), draw.places(width, rows)] = LARGEST
    return format.array(values * draw.choice([3.0, 7.0, 7.0, 15.0, 31.0], rows, 1) / 64)


def every_value(format: tc.FloatFormat, *shape: int) -> Array:
    """Every finite value in order, repeated to fill `shape`. fp32 has too many, and takes those of bf16."""
    return np.resize((tc.bf16 if format is tc.fp32 else format).finite_values(), shape)


def in_every_binade(draw: tc.Draw, format: tc.FloatFormat, rows: int, width: int) -> Array:
    """A row for each power of two that the format holds, with zeros among the values."""
    exponents = np.resize(np.arange(np.log2(format.least_positive), np.log2(format.largest) - 1), (rows, 1))
    return format.array(draw.choice([0.0, 1.0, -1.0, 0.3, -1.7], rows, width) * 2.0**exponents)
