"""`quantize_rows(x) -> (codes, scales)`: E4M3 codes with one fp32 scale for each row.

The scale is `max(amax, amax_floor) / 448`, and a code is `x / scale` rounded, each within 2^-20. Where amax is
`448 * 2^k`, both are exact. NaN and Inf survive in `code * scale`, and stay in their row.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

import tf_contract as tc
from tf_contract import Array
from tf_contract.cases import row_codes
from tf_contract.cases.common import CHIPS, FLOATS, ROWS_ON_AXIS_1


def oracle(x: Array, result: Any, amax_floor: float, exact_ties: bool) -> Iterator[tc.Expectation]:
    amax, scale = row_codes.finite_amax(x), result.scales
    exact = row_codes.is_exact(amax) & (amax > amax_floor) & exact_ties
    poisoned = ~np.isfinite(x).all(axis=1, keepdims=True) & ~np.isfinite(scale)
    accepted = row_codes.near(np.maximum(amax, amax_floor) / 448, exact)
    yield tc.expect("scales", accepted, "the scale is max(amax, amax_floor) / 448", where=~poisoned)
    yield row_codes.code_rule(x, scale, exact, np.isfinite(x) & ~poisoned)
    yield from row_codes.survival_rules(x, result.codes * scale)


def inputs(draw: tc.Draw, M: int, K: int, dtype: tc.FloatFormat) -> dict[str, Array]:
    return {"x": row_codes.peaked(draw, dtype, M, K)}


def every_value_as_amax(draw: tc.Draw, M: int, K: int, dtype: tc.FloatFormat) -> dict[str, Array]:
    return {"x": row_codes.under_peaks(draw, dtype, row_codes.every_value(dtype, M, 1), K)}


def every_binade(draw: tc.Draw, M: int, K: int, dtype: tc.FloatFormat) -> dict[str, Array]:
    return {"x": row_codes.in_every_binade(draw, dtype, M, K)}


def every_value_under_448(M: int, K: int, dtype: tc.FloatFormat) -> dict[str, Array]:
    x = np.clip(row_codes.every_value(dtype, M, K - 1), -448, 448)
    return {"x": dtype.array(np.pad(x, ((0, 0), (0, 1)), constant_values=448))}


def near_midpoints(draw: tc.Draw, M: int, K: int, dtype: tc.FloatFormat) -> dict[str, Array]:
    return {"x": row_codes.near_midpoints(draw, dtype, M, K)}


def peaks_at_block_edges(x: Array) -> dict[str, Array]:
    x[np.arange(6), [2**14 - 1, 2**14, 2**15 - 1, 2**15, 2**16 - 1, 2**16]] = 100
    return {"x": x}


WIDE_EDGES = [32784, 65552]  # the first aligned widths that do not fit in registers
BLOCK_EDGES = tc.case("exact", "peaks at block edges", peaks_at_block_edges, M=6, K=65552)
CASES = [
    BLOCK_EDGES,
    tc.case("exact", "every value as amax", every_value_as_amax, M=2**16, K=4),
    tc.case("nan", "every binade", every_binade, M=277, K=40),
    tc.case("ties", "midpoints", lambda draw, M, K, dtype: {"x": row_codes.on_midpoints(draw, dtype, M, K)}),
    tc.case("ties", "near midpoints", near_midpoints, K=400),
    tc.case("ties", "near midpoints in short rows", near_midpoints, K=100),
    tc.case("ties", "every value under 448", every_value_under_448, M=64, K=1025),
]

CAST = "scaled.to(tl.float8e4nv)"
CONTROLS = [
    tc.edit("exact", "the FP8 maximum is 240", "1e-12), 448.0)", "1e-12), 240.0)"),
    tc.edit("exact", "the scaled value is rounded to fp16 first", CAST, "scaled.to(tl.float16).to(tl.float8e4nv)"),
    tc.edit(
        "exact",
        "a wide row's short last block is left out",
        "(width - 1) // block if",
        "width // block - 1 if",
        first="*K65552",
    ),
    tc.edit("exact", "a ragged row's ends are left out of amax", "tl.maximum(amax, amax_of(end_values))", "amax"),
    tc.edit("nan", "a clamp swallows NaN", CAST, "tl.clamp(scaled, -448.0, 448.0).to(tl.float8e4nv)", first="nan-*"),
    tc.edit("nan", "a zero row divides by zero", "tl.maximum(amax, 1e-12)", "amax", first="zero-*"),
    tc.edit(
        "nan",
        "a tiny amax makes the multiplier infinite",
        "tl.maximum(amax, 1e-12)",
        "tl.where(amax == 0, 1e-12, amax)",
        first="every-binade*",
    ),
    tc.edit("ties", "midpoints go away from zero", CAST, "(scaled * 1.0000002).to(tl.float8e4nv)"),
    tc.edit("ties", "a negative zero loses its sign", CAST, "tl.where(scaled == 0, 0.0, scaled).to(tl.float8e4nv)"),
    tc.edit(
        "repeat",
        "the input is used as scratch space",
        "    tl.store(scales + rows,",
        "    tl.store(x + rows * stride_row, scale, mask=live)\n    tl.store(scales + rows,",
    ),
    tc.edit(
        "repeat",
        "the launch ignores the caller's stream",
        "    launch(",
        "    with torch.cuda.stream(torch.cuda.default_stream(x.device)):\n        launch(",
        first="stream*",
        needs_gpu=True,
    ),
    tc.edit(
        "limits",
        "the row offset is 32-bit",
        "tl.program_id(0).to(tl.int64) * ROWS",
        "tl.program_id(0) * ROWS",
        first="past-int32*",
    ),
    tc.edit(
        "limits", "the row stride is rebuilt from the shape", "x + rows * stride_row", "x + rows * K", first="padded*"
    ),
    ROWS_ON_AXIS_1,
    tc.edit(
        "limits",
        "the codes take the input's strides",
        "x.new_empty(M, K, dtype=dtype)",
        "torch.empty_like(x, dtype=dtype)",
        first="transposed*",
    ),
]

QUANTIZE_ROWS = tc.contract(
    "tf_contract.kernels.quantize:quantize_rows",
    families=["minimax"],
    inputs=inputs,
    returns=lambda M, K: {"codes": tc.e4m3[M, K], "scales": tc.fp32[M, 1]},
    oracle=oracle,
    sizes={
        "M": tc.rows(model=[1, 8192], isolated=True),
        "K": tc.size(edges=[16400, *WIDE_EDGES], model=[3072, 6144], up_to=2**17),
    },
    variants={"dtype": FLOATS},
    parameters={"amax_floor": 1e-12, "exact_ties": True},
    chips=CHIPS,
    cases=CASES,
    controls=CONTROLS,
)
