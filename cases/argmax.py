"""`argmax(logits) -> ids`: the id of each row's largest bf16 value.

NaN beats every number, and the lowest id wins among NaNs or among equals. -0 equals +0, and subnormals count.
"""

from collections.abc import Callable, Iterator

import numpy as np

import tf_contract as tc
from tf_contract import Array


def oracle(logits: Array) -> Iterator[tc.Expectation]:
    nan = np.isnan(logits)
    winners = np.where(nan.any(axis=1, keepdims=True), nan, logits == logits.max(axis=1, keepdims=True))
    yield tc.expect("ids", winners.argmax(axis=1), "the id is the lowest among the NaNs, or else among the largest")


def inputs(draw: tc.Draw, M: int, V: int) -> dict[str, Array]:
    logits = draw.bf16(M, V)
    if V and draw.style != "ties":
        logits[np.arange(M), draw.places(V, M)] = -0.125 if draw.style == "negative" else 8.0
    return {"logits": logits}


def contest(rivals: Array, field: float) -> Callable[..., dict[str, Array]]:
    """Rows in which a few of `rivals` meet, across lanes, tiles and splits, and everything else is `field`."""

    def build(draw: tc.Draw, M: int, V: int) -> dict[str, Array]:
        logits = np.full((M, V), field, tc.bf16.dtype)
        for row, places in zip(logits, draw.places(V, 4 * M).reshape(M, 4), strict=True):
            neighbour = (places[-1] + 2 ** draw.integers(0, 7)) % V
            row[[*places[: draw.integers(1, 3)], places[-1], neighbour]] = draw.choice(rivals)
            row[draw.choice(places, 2)] = draw.choice(rivals, 2)
        return {"logits": logits}

    return build


def every_pair_of_neighbours(draw: tc.Draw, M: int, V: int) -> dict[str, Array]:
    values = tc.bf16.finite_values()
    return {"logits": tc.bf16.array(np.stack([np.resize(values[:-1], M), np.resize(values[1:], M)], axis=1))}


def winner_at_every_place(logits: Array) -> dict[str, Array]:
    np.fill_diagonal(logits, 16.0)
    return {"logits": logits}


def bf16_with_bits(*bits: int) -> Array:
    return np.array(bits, np.uint16).view(tc.bf16.dtype)


CASES = [
    tc.case("exact", "every pair of neighbours", every_pair_of_neighbours, M=65279, V=2),
    tc.case("exact", "winner at every place", winner_at_every_place, M=520, V=520),
    tc.case("exact", "subnormals", contest(bf16_with_bits(0x0001, 0x0002, 0x007F), 0.0)),
    tc.case(
        "nan", "NaNs of any sign and payload", contest(bf16_with_bits(0x7F81, 0x7FC0, 0x7FFF, 0xFF81, 0xFFFF), 1.0)
    ),
    tc.case("nan", "NaN against Inf", contest(bf16_with_bits(0x7F80, 0x7FC0, 0xFFC0), -1.0)),
    tc.case("nan", "nothing but -Inf", contest(tc.bf16.array([-np.inf]), -np.inf)),
    tc.case("nan", "the least number among -Inf", contest(tc.bf16.array([-tc.bf16.largest]), -np.inf)),
    tc.case("ties", "equal maxima", contest(tc.bf16.array([3.0]), 1.0)),
    tc.case("ties", "signed zeros", contest(tc.bf16.array([0.0, -0.0]), -1.0)),
    tc.case("ties", "equal maxima in a vocabulary", contest(tc.bf16.array([3.0]), 1.0), M=8, V=200064),
    # A span doubles at each of these numbers of logits.
    *(
        tc.case("ties", f"equal maxima in {M * V} logits", contest(tc.bf16.array([3.0]), 1.0), M=M, V=V)
        for M in (48, 96, 192)
        for V in (32768, 32784)
    ),
    tc.refusal("no columns", V=0),
]

NAN_ON_TOP = "tl.where(widened != widened, 0x7FFF0000, rank)"
CONTROLS = [
    tc.edit("exact", "subnormals count as zero", "- bits, bits)", "- bits, bits) * ((bits & 0x7F800000) != 0)"),
    tc.edit(
        "exact", "a short last span is dropped", "spans = tiles(V, span)", "spans = max(V // span, 1)", first="*V2049"
    ),
    tc.edit("exact", "ids are cut to 16 bits", "(ID_MASK - ids)", "(ID_MASK - (ids & 0xFFFF))", first="*V200064"),
    tc.edit("nan", "a NaN logit never wins", NAN_ON_TOP, "tl.where(widened != widened, LOWEST_RANK, rank)"),
    tc.edit("nan", "a NaN with its sign bit set loses", NAN_ON_TOP, "tl.where(rank > 0x7F800000, 0x7FFF0000, rank)"),
    tc.edit(
        "nan",
        "a row of -Inf returns the start value",
        "LOWEST_RANK, tl.int32",
        "-0x7F7F << 16, tl.int32",
        first="nothing-but*",
    ),
    tc.edit(
        "ties",
        "a tie goes to the higher id",
        "(0xFFFF - start)",
        "start",
        "best - tl.arange",
        "best + tl.arange",
        "(0xFFFF - (key & 0xFFFF))",
        "(key & 0xFFFF)",
    ),
    tc.edit("ties", "+0 beats -0", "LOWEST_RANK - bits,", "LOWEST_RANK - bits - 0x10000,", first="signed-zeros*"),
    tc.edit("ties", "zero padding beats negative logits", 'other=float("-inf")', "other=0.0", first="negative*"),
    tc.edit(
        "repeat",
        "every call returns the same buffer",
        "ids = logits.new_empty(M, dtype=torch.int64)",
        "ids = argmax.__dict__.setdefault(M, logits.new_empty(M, dtype=torch.int64))",
    ),
    tc.edit(
        "repeat",
        "unwritten partial results are read",
        "logits.new_empty(M, spans, dtype=torch.int64)",
        "logits.new_empty(M + 1, spans, dtype=torch.int64)",
        "mask=parts < spans",
        "mask=parts <= spans",
        first="*V9001",
    ),
    tc.edit(
        "limits", "the column stride is ignored", "places.to(tl.int64) * stride_column", "places", first="stepped*"
    ),
    tc.edit(
        "limits",
        "the last tile reads past the row, and throws the values away",
        'tl.load(starts + places.to(tl.int64) * stride_column, mask=mask, other=float("-inf"))',
        "tl.where(mask, tl.load(starts + places.to(tl.int64) * stride_column, mask=rows[:, None] < M, other=0.0), "
        'float("-inf")).to(tl.bfloat16)',
        first="fenced-after*",
    ),
    tc.edit(
        "limits",
        "an empty row is accepted",
        'raise ValueError("logits must have at least one column")',
        "return logits.new_zeros((M,), dtype=torch.int64)",
        first="refuses*",
    ),
]

ARGMAX = tc.contract(
    "tf_contract.kernels.logits:argmax",
    families=["minimax", "llama"],
    inputs=inputs,
    returns=lambda M: {"ids": tc.int64[M] | tc.int32[M]},
    oracle=oracle,
    sizes={"M": tc.rows(model=[1, 8, 64, 1024]), "V": tc.size(model=[151936, 200064], least=1, up_to=2**18)},
    chips=["sm_89", "sm_90", "sm_120"],
    cases=CASES,
    controls=CONTROLS,
)
