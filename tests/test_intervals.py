"""Intervals hold every legal result, and little else."""

import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import tf_contract as tc
from tf_contract.emulator import tensorcore
from tf_contract.formats import widen

numbers = st.floats(width=32, allow_nan=False)


@st.composite
def members(draw):
    """An interval, and a number in it."""
    low, member, high = sorted(draw(st.tuples(numbers, numbers, numbers)))
    return tc.between(low, high), np.float64(member)


def holds(interval, value):
    return bool(interval.accepts(np.asarray(value, np.float64)).all())


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul, operator.truediv])
@given(members(), members())
def test_arithmetic_holds_every_result(operation, a, b):
    with np.errstate(all="ignore"):
        assert holds(operation(a[0], b[0]), operation(a[1], b[1]))
        assert holds(tc.fp32(operation(a[0], b[0])), operation(np.float32(a[1]), np.float32(b[1])))


FUNCTIONS = {
    tc.sqrt: np.sqrt,
    tc.rsqrt: lambda x: 1 / np.sqrt(x),
    tc.exp: np.exp,
    tc.log: np.log,
    tc.sin: np.sin,
    tc.cos: np.cos,
    tc.tanh: np.tanh,
    tc.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    tc.silu: lambda x: x / (1 + np.exp(-x)),
    abs: np.abs,
}


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
@given(members())
def test_functions_hold_their_fp32_results(function, a):
    with np.errstate(all="ignore"):
        result = FUNCTIONS[function](np.float32(a[1]))
        assert holds(function(a[0]), result)
        assert holds(function(tc.exactly(a[1])), result)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_functions_reject_an_error_of_one_in_a_hundred_thousand(function):
    x = np.array([0.3, 2.5, 7.0])
    for factor in (1 - 1e-5, 1 + 1e-5):
        assert not function(tc.exactly(x)).accepts(FUNCTIONS[function](x) * factor).any()


def test_nan_is_demanded_where_it_must_arise():
    for interval in (tc.sqrt(-1.0), tc.exactly(np.inf) - np.inf, tc.exactly(0.0) * np.inf, tc.sum([np.inf, -np.inf])):
        assert interval.describe() == "NaN"
    assert not holds(tc.exactly(1.0) / 3, np.nan)


def test_the_sign_of_zero_counts_only_on_request():
    assert holds(tc.exactly(0.0), -0.0)
    assert not holds(tc.exactly(0.0).with_signed_zeros(), -0.0)
    assert not holds(tc.e4m3.round(-1e-9).with_signed_zeros(), 0.0)


def test_both_codes_are_right_for_a_quotient_on_a_midpoint():
    accepted = tc.e4m3.round(tc.around(4.875 / (13 / 448), relative=2.0**-20))
    assert accepted.describe() == "160 to 176"


def test_the_share_of_a_bound_leaves_out_the_final_rounding():
    accepted = tc.bf16.round(tc.around(np.array([256.0]), absolute=10))
    assert accepted.share_used(np.array([262.0])) == pytest.approx(0.5)
    assert tc.bf16.round(np.array([257.0])).share_used(np.array([256.0])) is None


@given(arrays(np.float32, st.integers(1, 40), elements=numbers), st.randoms(use_true_random=False))
def test_a_sum_holds_every_order(terms, random):
    order = random.sample(range(len(terms)), len(terms))
    with np.errstate(all="ignore"):
        assert holds(tc.sum(terms), np.cumsum(terms[order])[-1])
        assert holds(tc.sum(terms), terms[order].sum())


def test_sums_of_small_integers_are_exact():
    draw = tc.Draw(0, "sums", "integers")
    a, b = widen(draw.e4m3(3, 16384)), widen(draw.e4m3(4, 16384))
    for interval, value in ((tc.dot(a, b, promote_every=128), a @ b.T), (tc.sum(a), a.sum(axis=1))):
        np.testing.assert_array_equal(interval.low, value)
        np.testing.assert_array_equal(interval.high, value)


@pytest.mark.parametrize("style", ["normal", "positive", "ties"])
@given(st.integers(0, 99), st.sampled_from([1, 4, 16]), st.sampled_from([2.0**-6, 1, 100]))
def test_a_dot_product_holds_what_the_tensor_core_gives(style, seed, steps, size):
    draw = tc.Draw(seed, "dot", style)
    a, b = (widen(tc.e4m3.array(widen(draw.fp32(2, 128 * steps)) * size)) for _ in range(2))
    unit, zero = tensorcore.fp8_unit(tc.e4m3.dtype, tc.e4m3.dtype), np.zeros((1, 1, 1), np.float32)
    got = tensorcore.promoting(unit, a[None].astype(np.float32), b.T[None].astype(np.float32), zero, 128)
    assert holds(tc.dot(a, b, promote_every=128), got[0])


def test_a_dot_product_rejects_sums_that_are_seven_percent_low():
    a = widen(tc.Draw(0, "dot", "positive").e4m3(2, 4096))
    assert not tc.dot(a, a, promote_every=128).accepts(a @ a.T * 0.93).any()


def test_nan_and_infinity_reach_exactly_the_outputs_that_they_feed():
    a, b = np.array([[np.nan, 1], [1, 1], [np.inf, 1]]), np.array([[0.0, 1], [1, 1]])
    accepted = tc.dot(a, b, b_scale=[[1], [2]])
    assert [accepted[row, 0].describe() for row in range(3)] == ["NaN", "1", "NaN or an infinity"]
