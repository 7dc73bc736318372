"""A kernel that misbehaves costs one finding, and a control counts only if it is red for the right reason."""

import signal
import subprocess
import sys
import time

import psutil
import pytest

from tf_contract.reports.storage import load

CONTRACTS = """
import tf_contract as tc

def negating(target, **more):
    return tc.contract(
        target,
        inputs=lambda draw, M: {"x": draw.fp32(M)},
        returns=lambda M: {"y": tc.fp32[M]},
        oracle=lambda x: {"y": -x},
        sizes={"M": tc.rows()},
        **more,
    )
"""

MISBEHAVING = """
import ctypes, os, sys, time

def at_17(misdeed):
    def kernel(x):
        if len(x) == 17:
            misdeed()
        return -x
    return kernel

def eat():
    hoard = []
    while True:
        hoard.append(b"x" * 2**27)

segfaults = at_17(lambda: ctypes.string_at(0))
aborts = at_17(lambda: os._exit(3))
exits = at_17(sys.exit)
hangs = at_17(lambda: time.sleep(999))
prints = at_17(lambda: print("SUMMARY 9 kernels"))
eats = at_17(eat)
warns = at_17(lambda: print("a warning", file=sys.stderr))
"""


def test_each_misdeed_is_a_finding_and_the_run_goes_on(cli, write):
    said = {
        "segfaults": "SIGSEGV",
        "aborts": "status 3",
        "exits": "SystemExit",
        "hangs": "no result after",
        "prints": "it printed",
    }
    write("ops.py", MISBEHAVING)
    write("checks.py", CONTRACTS + f"all = [negating('ops:' + name) for name in {[*said, 'warns']}]")
    run = cli(
        "--contracts",
        "checks.py",
        "--only",
        ",".join(f"{name}/exact/integers*" for name in [*said, "warns"]),
        "--timeout",
        3,
    )
    assert run.status == 1
    assert run.summary.startswith("SUMMARY 6 kernels: 0 pass gates 1-4, 5 fail")
    assert "Traceback" not in run.stderr
    failures = {case["address"]: case["finding"]["detail"] for case in run.cases("fail")}
    assert failures.keys() == {f"{name}/exact/integers-M17" for name in said}
    assert all(said[address.partition("/")[0]] in detail for address, detail in failures.items())
    assert len(run.cases("pass")) == len(run.cases()) - 5


def test_a_kernel_that_eats_all_memory_is_stopped(write, monkeypatch, tmp_path):
    from tf_contract.settings import Settings
    from tf_contract.staffing import open_runner

    write("ops.py", MISBEHAVING)
    file = write("checks.py", CONTRACTS + "eats = negating('ops.py:eats')")
    with open_runner(Settings(only=("eats/exact/integers-M17",), contract_files=(str(file),), jobs=1)) as runner:
        runner.pool.most_memory = 2**30
        ((_, record),) = runner.pool.map(runner.case, runner.selected["eats"].cases)
    assert "memory" in record.finding.rule


CONTROLLED = """
def negate(x):
    y = -x
    return y

contract = negating(negate, controls=[
    tc.edit("exact", "wrong", "y = -x", "y = x"),
    tc.replacement("nan", "replaced", lambda x: -x.nan_to_num()),
    tc.edit("exact", "harmless", "y = -x", "y = 0 - x"),
    tc.edit("exact", "stale", "y = -z", "y = z"),
    tc.edit("exact", "ambiguous", "x", "z"),
    tc.edit("exact", "raises", "y = -x", "y = -z"),
    tc.edit("exact", "does not parse", "y = -x", "y = -"),
    tc.edit("exact", "at the wrong gate", "y = -x", "y = -x.nan_to_num()"),
])
"""


def test_a_control_is_red_only_for_a_wrong_result_at_its_own_gate(cli, write):
    write("checks.py", CONTRACTS + CONTROLLED)
    run = cli("--contracts", "checks.py")
    assert run.status == 1
    assert "1 pass gates 1-4, 0 fail, 0 known findings; 8 controls: 2 red as planted, 6 missed" in run.summary
    controls = {control["name"]: control for control in run.results["kernels"][0]["controls"]}
    assert "-    y = -x\n+    y = x\n" in controls["wrong"]["diff"]
    assert controls["replaced"]["case"].startswith("negate/nan/")
    reasons = {
        "harmless": "stays green",
        "stale": "occurs 0 times",
        "ambiguous": "must match once",
        "raises": "NameError",
        "does not parse": "SyntaxError",
        "at the wrong gate": "stays green",
    }
    assert {name: reason in controls[name]["reason"] for name, reason in reasons.items()} == dict.fromkeys(
        reasons, True
    )


def test_what_did_not_run_fails_require_all_and_no_controls_is_unproven(cli, write):
    write("checks.py", CONTRACTS + "contract = negating(lambda x: -x, name='negate')")
    run = cli("--contracts", "checks.py", "--device", "cpu", "--require-all")
    assert run.status == 1
    assert run.cases("not run here")
    assert not run.cases("fail")
    assert "unproven (no controls): negate" in run.stdout


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_what_was_finished_and_leaves_no_worker(write, tmp_path, stop):
    slow = "calls = []\ndef slow(x):\n    calls.append(x)\n    if len(calls) > 3:\n        open('stuck', 'w').close()\n"
    write(
        "checks.py",
        CONTRACTS + slow + "        __import__('time').sleep(999)\n    return -x\ncontract = negating(slow)",
    )
    command = [sys.executable, "-m", "tf_contract", "--contracts", "checks.py", "--jobs", "1"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        while not (tmp_path / "stuck").exists() and process.poll() is None:
            time.sleep(0.1)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(stop)
        stdout, stderr = process.communicate(timeout=50)
    assert process.returncode == 2
    assert "Traceback" not in stderr
    assert stdout.splitlines()[-1].startswith("SUMMARY 1 kernels: 0 pass")
    record = load(tmp_path / "tf-contract-report")
    assert record.partial
    assert any(case.outcome == "pass" for case in record.kernels[0].cases)
    _, alive = psutil.wait_procs(children, timeout=10)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
