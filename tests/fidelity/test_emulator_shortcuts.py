"""The emulator's fast paths give the bits of its plain ones, at sizes and layouts that the tables do not reach."""

from dataclasses import replace

import numpy as np
import pytest
from probe import BF16, E4M3, E5M2, FP16, FP32, digest, from_bits, random_bits, random_floats
from product_probes import KINDS, operands

from tf_contract.emulator import floats, tensorcore

UNITS = {
    "fp8": (tensorcore.fp8_unit(np.dtype(E4M3), np.dtype(E5M2)), (E4M3, E5M2, FP32)),
    "widened fp8": (tensorcore.WIDENED_FP8_UNIT, (E4M3, E4M3, FP32)),
    "bf16": (tensorcore.BF16_UNIT, (BF16, BF16, FP32)),
    "into fp16": (replace(tensorcore.FP16_UNIT, result_bits=10, into_fp16=True), (FP16, FP16, FP16)),
}


@pytest.mark.parametrize("name", UNITS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_product_in_tiles_is_the_stated_model(name, kind, monkeypatch):
    unit, dtypes = UNITS[name]
    a, b, c = map(floats.widen, operands(kind, dtypes, [(5, 11, 96), (1, 7, 96), (5, 1, 7)]))
    b = b.swapaxes(1, 2)
    monkeypatch.setattr(tensorcore, "SUMS_AT_ONCE", 160)
    monkeypatch.setattr(tensorcore, "TERMS_AT_ONCE", 800)
    with np.errstate(all="ignore"):
        fast = tensorcore.multiply(unit, a, b, c)
        monkeypatch.undo()
        monkeypatch.setattr(tensorcore, "_is_ordinary", lambda *_: False)
        assert digest(fast) == digest(tensorcore._in_steps(unit, a, b, c))


def test_whole_numbers_stop_adding_up_where_the_fp8_accumulator_is_full():
    unit, ones = UNITS["fp8"][0], np.ones((1, 1, 2**14 + 64), FP32)
    assert tensorcore.multiply(unit, ones, ones.swapaxes(1, 2)).item() == 2**14


@pytest.mark.parametrize("dtype", [FP16, BF16, E4M3])
def test_casts_take_any_layout(dtype):
    values = from_bits(random_bits("layouts", 3, 64, 130), FP32)
    with np.errstate(all="ignore"):
        for view in (lambda x: x[::-1, :, 1:], np.transpose, lambda x: np.broadcast_to(x[:, :1], x.shape)):
            narrow = floats.narrow(values, np.dtype(dtype))
            assert digest(floats.narrow(view(values), np.dtype(dtype))) == digest(view(narrow))
            assert digest(floats.widen(view(narrow))) == digest(view(narrow).astype(FP32))


def test_an_approximation_does_not_depend_on_its_neighbours():
    values = random_floats("neighbours", FP32, -3, 5, 2**15 + 7)
    alone = np.concatenate([floats.exp(part) for part in np.array_split(values, 2**12)])
    assert digest(floats.exp(values)) == digest(alone)
