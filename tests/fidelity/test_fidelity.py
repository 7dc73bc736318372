"""The emulator against what an H100 gave for the same probes. `record.py` makes the tables."""

import json

import numpy as np
import pytest
from probe import DIGESTS, FP32, FP64, VALUES, digest
from record import PROBES

import tf_contract as tc
from tf_contract.emulator import floats, tensorcore

RECORDED = json.loads(DIGESTS.read_text())
EXACT = {probe.name: probe for probe in PROBES if not probe.allowed_error}
APPROXIMATE = {probe.name: probe for probe in PROBES if probe.allowed_error}


def emulated(probe):
    with tc.emulate():
        return probe.run()


def differing(name):
    """The outputs whose digests are not the GPU's."""
    digests = {output: digest(array) for output, array in emulated(EXACT[name]).items()}
    assert digests.keys() == RECORDED[name].keys(), "the probe has changed: record the tables again"
    return [output for output in digests if digests[output] != RECORDED[name][output]]


def test_every_table_has_a_probe():
    assert RECORDED.keys() - {"recorded on"} == EXACT.keys()


@pytest.mark.parametrize("name", EXACT)
def test_bit_for_bit(name, monkeypatch):
    monkeypatch.setattr(tensorcore, "WGMMA_COLUMNS", 16)  # as in Triton 3.6, with which the tables were recorded
    assert differing(name) == []


@pytest.mark.parametrize("name", [f"arithmetic/{FP32}", f"arithmetic/{FP64}", "dot/float64*float64->float64/16x16x16"])
def test_where_torch_has_no_fused_multiply_add(name, monkeypatch):
    monkeypatch.setattr(floats, "torch_fuses", lambda dtype: False)
    assert differing(name) == []


@pytest.mark.parametrize("name", APPROXIMATE)
def test_within_the_documented_error(name):
    probe, tables, faults = APPROXIMATE[name], np.load(VALUES), {}
    for output, ours in emulated(probe).items():
        theirs = tables[f"{name} {output}"]
        with np.errstate(all="ignore"):
            allowed = probe.allowed_error(output, theirs)
            close = np.abs(ours.astype(FP64) - theirs) <= allowed
        same = (ours == theirs) & (np.signbit(ours) == np.signbit(theirs)) | np.isnan(ours) & np.isnan(theirs)
        # A zero or an infinity is no approximation, unless the error is absolute and so covers every subnormal.
        zero = ((ours == 0) | (theirs == 0)) & (allowed < np.finfo(ours.dtype).smallest_normal)
        wrong = np.flatnonzero(~same & (~close | zero | np.isinf(ours) | np.isinf(theirs)))
        if wrong.size:
            faults[output] = f"{wrong.size} differ; at {wrong[0]}, {ours[wrong[0]]!r} against {theirs[wrong[0]]!r}"
    assert faults == {}
