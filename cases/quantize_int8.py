"""`quantize_int8(x) -> (codes, scales)`: int8 codes with one fp32 scale for each row.

The rules of `quantize_rows`, with 127 for 448. No code can hold a NaN or an infinity, so their row's scale must.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

import tf_contract as tc
from tf_contract import Array
from tf_contract.cases import row_codes
from tf_contract.cases.common import CHIPS, FLOATS
from tf_contract.cases.quantize_rows import BLOCK_EDGES, WIDE_EDGES, every_binade, every_value_as_amax, inputs


def oracle(x: Array, result: Any, amax_floor: float, exact_ties: bool) -> Iterator[tc.Expectation]:
    amax, scale = row_codes.finite_amax(x), result.scales
    floored, finite = np.maximum(amax, amax_floor), np.isfinite(x).all(axis=1, keepdims=True)
    ordinary = finite & (floored >= row_codes.TINY)
    exact = row_codes.is_exact(amax, 127) & (amax > amax_floor) & exact_ties
    accepted = row_codes.near(floored / 127, exact)
    yield tc.expect("scales", accepted, "the scale is max(amax, amax_floor) / 127", where=ordinary)
    yield tc.expect("scales", tc.NOT_FINITE, "the scale of a row with NaN or Inf is not finite", where=~finite)
    yield row_codes.code_rule(x, scale, exact, ordinary, tc.int8, signed_zeros=False)
    yield row_codes.tiny_rule(x, result.codes * scale, amax, where=finite & ~ordinary)


def midpoints(draw: tc.Draw, M: int, K: int, dtype: tc.FloatFormat) -> dict[str, Array]:
    return {"x": row_codes.on_midpoints(draw, dtype, M, K, tc.int8)}


def near_midpoints(draw: tc.Draw, M: int, K: int, dtype: tc.FloatFormat) -> dict[str, Array]:
    return {"x": row_codes.near_midpoints(draw, dtype, M, K, tc.int8)}


CASES = [
    BLOCK_EDGES,
    tc.case("exact", "many values as amax", every_value_as_amax, M=2**16, K=2),
    tc.case("nan", "every binade", every_binade, M=277, K=40),
    tc.case("ties", "midpoints", midpoints),
    tc.case("ties", "near midpoints", near_midpoints, M=70, K=400),
    tc.case("ties", "near midpoints in short rows", near_midpoints, K=100),
]

ROUNDING = "(scaled + ROUNDER).to(tl.int32, bitcast=True)"
CONTROLS = [
    tc.edit("exact", "the integer store truncates", ROUNDING, "scaled"),
    tc.edit("exact", "the maximum is 128", "ALL), 127.0)", "ALL), 128.0)"),
    tc.edit("nan", "the floor swallows NaN", ", tl.PropagateNan.ALL)", ")", first="nan-*"),
    tc.edit("nan", "a floor flattens small rows", "2.0**-100", "1e-10", first="every-binade*"),
    tc.edit(
        "ties",
        "midpoints go away from zero",
        ROUNDING,
        "(scaled * 1.0000002 + ROUNDER).to(tl.int32, bitcast=True)",
    ),
    tc.edit("repeat", "the last row's scale is left unwritten", "scale, mask=live)", "scale, mask=rows < M - 1)"),
    tc.edit("limits", "the column stride is ignored", "(tl.int64) * stride_column", "(tl.int64)", first="stepped*"),
]

QUANTIZE_INT8 = tc.contract(
    "tf_contract.kernels.quantize:quantize_int8",
    families=["vllm"],
    inputs=inputs,
    returns=lambda M, K: {"codes": tc.int8[M, K], "scales": tc.fp32[M, 1]},
    oracle=oracle,
    sizes={"M": tc.rows(model=[1, 8192], isolated=True), "K": tc.size(edges=WIDE_EDGES, model=[3584], up_to=2**16)},
    variants={"dtype": FLOATS},
    parameters={"amax_floor": 0.0, "exact_ties": True},
    chips=CHIPS,
    cases=CASES,
    controls=CONTROLS,
)
