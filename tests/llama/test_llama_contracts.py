"""The contracts pass right kernels other than their own, and a parameter allows only what it names."""

from functools import cache
from pathlib import Path

import pytest

from tf_contract import cases, kernels
from tf_contract.ordering import scattered
from tf_contract.plan import Planner
from tf_contract.reports.record import GATES
from tf_contract.settings import Settings
from tf_contract.targets import load_module
from tf_contract.worker import Worker

TORCH = load_module(str(Path(__file__).with_name("torch_llama.py")))
SAMPLED_AT_A_GATE = 8


@cache
def small_cases(contract):
    small = [case for case in Planner(contract).plan() if case.emulation == "full" and case.work < 50_000]
    return sorted(small, key=lambda case: scattered(case.address))


def records(contract, function, chosen, **parameters):
    worker = Worker(Settings(device="cpu"))
    worker.contracts = {contract.name: contract.applied_to(function, **parameters)}
    return [worker.run(case) for case in chosen]


@pytest.mark.parametrize(
    ("contract", "function", "parameters"),
    [
        (cases.ARGMAX_MAPPED, TORCH.argmax_mapped, {}),
        (cases.RMS_NORM, TORCH.rms_norm, {"round_once": True}),
        (cases.RMS_NORM, TORCH.rms_norm_from_moments, {"round_once": True}),
        (cases.RMS_NORM, TORCH.rms_norm_rounding_twice, {}),
        (cases.MATVEC, TORCH.matvec, {}),
        (cases.ROTARY, TORCH.rotary, {}),
        (cases.ROTARY, TORCH.rotary_with_fp32_angles, {"fp32_angles": True}),
        (cases.ROTARY, TORCH.rotary_with_narrow_products, {"narrow_products": True}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_plain_torch_passes_a_sample_of_each_gate(contract, function, parameters):
    for gate in GATES:
        chosen = [case for case in small_cases(contract) if case.gate == gate][:SAMPLED_AT_A_GATE]
        found = records(contract, function, chosen, **parameters)
        assert [record for record in found if record.outcome in ("fail", "error")] == []
        assert any(record.outcome == "pass" for record in found)


@pytest.mark.parametrize(
    ("contract", "function", "parameters", "outcome"),
    [
        (cases.RMS_NORM, kernels.rms_norm, {"round_once": True}, "pass"),
        (cases.RMS_NORM, TORCH.rms_norm_rounding_twice, {"round_once": True}, "fail"),
        (cases.ROTARY, TORCH.rotary_with_fp32_angles, {"narrow_products": True}, "fail"),
        (cases.ROTARY, TORCH.rotary_with_narrow_products, {"fp32_angles": True}, "fail"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_parameter_allows_only_what_it_names(contract, function, parameters, outcome):
    plain = [case for case in small_cases(contract) if case.label.startswith("normal-bf16")]
    (record,) = records(contract, function, [max(plain, key=lambda case: case.work)], **parameters)
    assert record.outcome == outcome
    assert outcome == "pass" or record.finding.kind == "wrong result"


@pytest.mark.parametrize("function", [TORCH.rms_norm, TORCH.rms_norm_from_moments])
def test_the_rest_of_a_row_with_an_infinity_may_be_zero_or_nan(function):
    case = next(case for case in small_cases(cases.RMS_NORM) if case.label.startswith("inf-in-x"))
    assert records(cases.RMS_NORM, function, [case])[0].outcome == "pass"


@pytest.mark.parametrize(("function", "outcome"), [(kernels.rotary, "pass"), (TORCH.rotary_with_fp32_angles, "fail")])
def test_the_error_of_rotary_is_measured_by_position_whether_it_passes_or_not(function, outcome):
    case = next(case for case in small_cases(cases.ROTARY) if case.label.startswith("by-position-fp32"))
    (record,) = records(cases.ROTARY, function, [case])
    errors = {each.at: each.worst for each in record.measurements}
    assert record.outcome == outcome
    assert list(errors) == [4**power for power in range(11)]
    assert 0 < errors[1] < 2**-20
    assert errors[2**20] < 2**-20 if outcome == "pass" else errors[2**20] > 0.01
