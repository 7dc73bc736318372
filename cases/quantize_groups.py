"""`quantize_groups(x, ue8m0) -> (codes, scales)`: E4M3 codes with one fp32 scale for each 128 columns.

Each group follows the rules of a row of `quantize_rows`. With `ue8m0`, its scale is rounded up to a power of two.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import tf_contract as tc
from tf_contract import Array
from tf_contract.cases import row_codes
from tf_contract.cases.common import CHIPS, FLOATS
from tf_contract.cases.packing import by_column, grouped

GROUP = 128


def power_of_two_above(value: Array) -> Array:
    fraction, exponent = np.frexp(value)
    return np.ldexp(1.0, exponent - (fraction == 0.5))


def oracle(x: Array, ue8m0: bool, result: Any, amax_floor: float, exact_ties: bool) -> Iterator[tc.Expectation]:
    amax, scale = row_codes.finite_amax(grouped(x, GROUP))[..., 0], result.scales
    exact = row_codes.is_exact(amax) & (amax > amax_floor) & exact_ties
    judged = np.isfinite(grouped(x, GROUP)).all(axis=-1) | np.isfinite(scale)
    quotient, rule = np.maximum(amax, amax_floor) / 448, "the scale is max(amax, amax_floor) / 448"
    if ue8m0:
        ends = tc.around(quotient, relative=np.where(exact, 0.0, row_codes.LOGARITHM_SLACK)).ends()
        yield tc.expect("scales", tc.between(*map(power_of_two_above, ends)), f"{rule}, rounded up", where=judged)
        yield tc.expect("scales", power_of_two_above(scale), "the scale is a power of two", where=judged)
        exact = exact | exact_ties
    else:
        yield tc.expect("scales", row_codes.near(quotient, exact), rule, where=judged)
    scale, exact, judged = (by_column(each, GROUP) for each in (scale, exact, judged))
    yield row_codes.code_rule(x, scale, exact, np.isfinite(x) & judged)
    yield from row_codes.survival_rules(x, result.codes * scale)


def inputs(draw: tc.Draw, M: int, K: int, dtype: tc.FloatFormat, ue8m0: bool) -> dict[str, Any]:
    x = row_codes.in_groups(M, K, GROUP, partial(row_codes.peaked, draw, dtype))
    return {**x, "ue8m0": ue8m0}


def thresholds(draw: tc.Draw, M: int, K: int, dtype: tc.FloatFormat) -> dict[str, Array]:
    return row_codes.in_groups(M, K, GROUP, lambda *shape: row_codes.around_thresholds(draw, dtype, *shape, 1.75))


CASES = [
    tc.case("nan", "every binade", row_codes.each_group(GROUP, row_codes.in_every_binade), M=93, K=384),
    tc.case("nan", "poison at each place", row_codes.each_group(GROUP, row_codes.poisoned_at_each_place), M=172, K=384),
    tc.case("ties", "midpoints", row_codes.each_group(GROUP, row_codes.on_midpoints)),
    tc.case("ties", "near midpoints", row_codes.each_group(GROUP, row_codes.near_midpoints), M=70, K=384),
    tc.case("ties", "near midpoints in short rows", row_codes.each_group(GROUP, row_codes.near_midpoints), K=GROUP),
    tc.case("ties", "amax at a power of two", thresholds, M=70, K=384),
    tc.refusal("half a group over", K=192),
]

CAST = "scaled.to(tl.float8e4nv)"
CONTROLS = [
    tc.edit("exact", "ue8m0 is ignored", "FRACTION if ue8m0 else 0", "0"),
    tc.edit("exact", "the scale is rounded to the nearest power of two", "+ carry) & ~", "+ carry // 2) & ~"),
    tc.edit("nan", "a clamp swallows NaN", CAST, "tl.clamp(scaled, -448.0, 448.0).to(tl.float8e4nv)", first="nan-*"),
    tc.edit("nan", "a zero group divides by zero", "tl.maximum(amax, 1e-10)", "amax", first="zero-*"),
    tc.edit("ties", "midpoints go away from zero", CAST, "(scaled * 1.0000002).to(tl.float8e4nv)"),
    tc.edit("ties", "a power of two is rounded up too", "+ carry) & ~", "+ carry + (carry > 0)) & ~"),
    tc.edit("repeat", "the last scale is left unwritten", "scale, mask=live)", "scale, mask=groups < count - 1)"),
    tc.edit(
        "limits",
        "the row stride is rebuilt from the shape",
        "x.is_contiguous()",
        "x.stride(1) == 1",
        first="padded*",
    ),
]

QUANTIZE_GROUPS = tc.contract(
    "tf_contract.kernels.groups:quantize_groups",
    families=["vllm"],
    inputs=inputs,
    returns=lambda M, K: {"codes": tc.e4m3[M, K], "scales": tc.fp32[M, K // GROUP]},
    oracle=oracle,
    sizes={"M": tc.rows(model=[1, 8192], isolated=True), "K": tc.size(model=[7168], multiple_of=GROUP, up_to=2**14)},
    variants={"dtype": FLOATS, "ue8m0": [False, True]},
    crossed=False,
    parameters={"amax_floor": 1e-10, "exact_ties": True},
    chips=CHIPS,
    cases=CASES,
    controls=CONTROLS,
)
