"""Comparing the emulator's verdict with a GPU's."""

import pytest

from tf_contract.reports.agreement import compare
from tf_contract.reports.record import CaseRecord, ControlRecord, Environment, Finding, KernelRecord, Run
from tf_contract.reports.storage import save


def run(device, outcome="pass", *, kind="wrong result", control="red as planted", inputs_hash="a", sampled=False):
    finding = Finding(kind, "a rule") if outcome == "fail" else None
    cases = [
        CaseRecord("k/exact/one", "pass"),
        CaseRecord("k/exact/two", outcome, finding, inputs_hash=inputs_hash, sampled=sampled),
    ]
    kernel = KernelRecord("k", [], "m:k", cases=cases, controls=[ControlRecord("c", "exact", "", control)])
    return Run(Environment(device, "", "", {}, ""), "", "", 0, "quick", kernels=[kernel])


@pytest.mark.parametrize(
    ("gpu", "emulator", "agrees", "note"),
    [
        (run("cuda"), run("cpu"), True, ""),
        (run("cuda", "fail"), run("cpu", "fail"), True, ""),
        (run("cuda", "fail"), run("cpu"), False, "fails only on the GPU"),
        (run("cuda"), run("cpu", "fail"), False, "fails only on the emulator"),
        (run("cuda", "fail"), run("cpu", "not run here"), True, "only a GPU can show it"),
        (run("cuda", "fail"), run("cpu", sampled=True), True, "only a GPU can show it"),
        (run("cuda"), run("cpu", "fail", kind="bad access"), True, "a GPU hides it"),
        (run("cuda"), run("cpu", "error"), False, "could not judge"),
        (run("cuda"), run("cpu", inputs_hash="b"), False, "different inputs"),
        (run("cuda"), run("cpu", control="missed"), False, "missed on the emulator"),
        (run("cuda"), run("cpu", control="not run here"), True, "only a GPU can show it"),
    ],
)
def test_verdicts_are_compared(gpu, emulator, agrees, note):
    comparisons = compare(gpu, emulator)
    notes = "".join(each.note for each in comparisons)
    assert all(each.agrees for each in comparisons) == agrees
    assert note in notes
    assert bool(note) == bool(notes)


def test_the_command_takes_the_records_in_either_order(cli, tmp_path):
    save(run("cuda", "fail"), tmp_path / "gpu.json")
    save(run("cpu"), tmp_path / "cpu.json")
    for files in (("gpu.json", "cpu.json"), ("cpu.json", "gpu.json")):
        finished = cli("compare", *files)
        assert (finished.status, finished.summary) == (1, "2 gates and controls: 1 agree, 0 set apart, 1 differ")
    assert cli("compare", "cpu.json", "cpu.json").status == 2
