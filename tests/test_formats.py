"""The number formats, against gfloat."""

import gfloat
import numpy as np
import pytest
from gfloat import formats as reference
from hypothesis import given
from hypothesis import strategies as st

import tf_contract as tc
from tf_contract.formats import bits_of, widen

PAIRS = [
    (tc.bf16, reference.format_info_bfloat16),
    (tc.fp16, reference.format_info_binary16),
    (tc.e4m3, reference.format_info_ocp_e4m3),
    (tc.e5m2, reference.format_info_ocp_e5m2),
    (tc.e2m1, reference.format_info_ocp_e2m1),
    (tc.e2m3, reference.format_info_ocp_e2m3),
    (tc.e3m2, reference.format_info_ocp_e3m2),
]
each_format = pytest.mark.parametrize(("format", "info"), PAIRS, ids=[format.name for format, _ in PAIRS])


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))


@each_format
def test_every_code_decodes_and_encodes(format, info):
    codes = np.arange(2**info.k)
    values = gfloat.decode_ndarray(info, codes)
    finite = np.isfinite(values)
    assert sorted(values[finite]) == sorted(format.finite_values())
    assert (format.largest, format.least_normal, format.least_positive) == (
        info.max,
        info.smallest_normal,
        info.smallest,
    )
    np.testing.assert_array_equal(bits_of(format.array(values[finite])), codes[finite])
    assert_same(widen(format.array(values[finite])), values[finite])


@each_format
@pytest.mark.parametrize("saturate", [False, True])
def test_every_midpoint_and_its_neighbours_round_as_gfloat_does(format, info, saturate):
    edge = format.largest + format.spacing(format.largest) / 2
    midpoints = np.concatenate([format.midpoints(), [edge, -edge, 4 * edge]])
    values = np.concatenate([midpoints, np.nextafter(midpoints, np.inf), np.nextafter(midpoints, -np.inf)])
    expected = gfloat.round_ndarray(info, values, sat=saturate or not format.has_infinity)
    assert_same(format.nearest(values, saturate=saturate), expected)


@given(st.floats(allow_nan=False, min_value=-1e60, max_value=1e60))
def test_fp32_rounds_as_gfloat_does(value):
    assert_same(tc.fp32.nearest(value), gfloat.round_float(reference.format_info_binary32, value))


def test_rounding_happens_once():
    assert tc.e4m3.nearest(1.0625 + 2.0**-40) == 1.125
    assert widen(tc.e4m3.array([1.0625 + 2.0**-40])) == [1.125]


def test_nan_survives_and_infinity_saturates_only_where_the_format_has_none():
    assert np.isnan(tc.e4m3.nearest(np.nan))
    assert tc.e4m3.nearest(-np.inf) == -448
    assert tc.e5m2.nearest(-np.inf) == -np.inf
