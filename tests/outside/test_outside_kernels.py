"""The built-in contracts pass other authors' right kernels, and fail their wrong ones where expected.

The whole set takes minutes on the emulator, so it runs there only with TF_CONTRACT_WHOLE_SET=1.
"""

import os
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from tf_contract.ordering import scattered
from tf_contract.plan import Planner
from tf_contract.reports.record import GATES
from tf_contract.runner import RED_KINDS
from tf_contract.settings import Settings
from tf_contract.staffing import open_runner
from tf_contract.targets import load_module
from tf_contract.worker import Worker

FILE = str(Path(__file__).with_name("contracts.py"))
OUTSIDE = load_module(FILE)
SAMPLED_AT_A_GATE = 5
MOST_SAMPLED_SIZE = 1100
DEVICES = [
    pytest.param("cuda", marks=pytest.mark.gpu),
    pytest.param("cpu", marks=pytest.mark.skipif(not os.getenv("TF_CONTRACT_WHOLE_SET"), reason="takes minutes")),
]


@pytest.fixture(scope="module")
def worker():
    return Worker(Settings(device="cpu", contract_files=(FILE,)))


def emulated_cases(contract):
    return [case for case in Planner(contract).plan() if case.emulation != "none"]


def scrambled(cases):
    return sorted(cases, key=lambda case: scattered(case.address))


def first_failure(run, cases):
    """Failing that, a case that found too little memory, which might have been the one."""
    starved = None
    for record in map(run, sorted(cases, key=lambda case: case.work)):
        if record.outcome in ("fail", "error"):
            return record
        starved = record if "memory" in record.reason else starved
    return starved


def complaint_about(wrong, failure):
    """An edit that breaks the source fails too, but shows nothing about the cases."""
    if failure is None:
        return "it passed"
    if failure.outcome == "not run here":
        return f"{failure.address} {failure.reason}"
    expected = failure.finding and failure.finding.kind in (("raised",) if wrong.raises else RED_KINDS)
    return "" if expected else f"it broke down: {failure.finding or failure.reason}"


@pytest.mark.parametrize("contract", OUTSIDE.RIGHT, ids=lambda contract: contract.name)
def test_a_right_kernel_passes_a_sample_of_each_gate(worker, contract):
    light = scrambled(case for case in emulated_cases(contract) if max(case.sizes.values()) <= MOST_SAMPLED_SIZE)
    for gate in GATES:
        records = [worker.run(case) for case in [case for case in light if case.gate == gate][:SAMPLED_AT_A_GATE]]
        assert [record for record in records if record.outcome in ("fail", "error")] == []
        assert any(record.outcome == "pass" for record in records)


@pytest.mark.parametrize("wrong", OUTSIDE.WRONG, ids=lambda wrong: wrong.contract.name)
def test_a_wrong_kernel_fails_on_the_emulator(worker, wrong):
    cases = [case for case in emulated_cases(wrong.contract) if fnmatchcase(case.address, wrong.pattern)]
    assert complaint_about(wrong, first_failure(worker.run, cases)) == ""


@pytest.mark.parametrize("device", DEVICES)
def test_every_right_kernel_passes_every_case(device):
    with open_runner(Settings(only=("right-*",), device=device, contract_files=(FILE,))) as runner:
        cases = scrambled(case for each in runner.selected.values() for case in each.cases)
        results = list(runner.pool.map(runner.case, cases))
    alarms = [record for _, record in results if record.outcome in ("fail", "error")]
    assert not alarms, "\n".join(f"{record.address}: {record.finding or record.reason}" for record in alarms)
    passed = {(case.kernel, case.gate) for case, record in results if record.outcome == "pass"}
    assert len(passed) == len(OUTSIDE.RIGHT) * len(GATES)


@pytest.mark.parametrize("device", DEVICES)
def test_every_wrong_kernel_fails(device):
    wrongs = OUTSIDE.WRONG
    settings = Settings(only=tuple(each.pattern for each in wrongs), device=device, contract_files=(FILE,))
    with open_runner(settings) as runner:

        def complaint(lane, wrong):
            cases = runner.selected[wrong.contract.name].cases
            return complaint_about(wrong, first_failure(lambda case: runner.attempt(lane, case), cases))

        complaints = [f"{wrong.pattern}: {text}" for wrong, text in runner.pool.map(complaint, wrongs) if text]
    assert not complaints, "\n".join(complaints)
