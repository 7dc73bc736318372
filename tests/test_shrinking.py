"""A failure comes back small, saved, and ready to run again."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch

from tf_contract.cases import PROJECT_RESIDUAL
from tf_contract.inputs import build
from tf_contract.planned import Case, Window
from tf_contract.saved import open_saved

OPS = """
import os
import torch

def swallows_nan(logits):
    return logits.nan_to_num(-torch.inf).argmax(1)

def dies_on_wide_rows(logits):
    if logits.shape[1] > 100:
        os.abort()
    return logits.argmax(1)

calls = []

def wrong_after_the_first_call(logits):
    calls.append(None)
    return logits.argmax(1) + (len(calls) > 1)

def keeps_a_copy(logits):
    return vars(keeps_a_copy).setdefault(id(logits), (logits, logits.clone()))[1].argmax(1)

def keeps_a_copy_until_it_changes(logits):
    return vars(right).setdefault((id(logits), logits._version), (logits, logits.clone()))[1].argmax(1)

def keeps_its_output(logits):
    return vars(keeps_its_output).setdefault(len(logits), logits.argmax(1)).copy_(logits.argmax(1))

def clears_its_input(logits):
    ids = logits.argmax(1)
    logits.zero_()
    return ids

def right(logits):
    return logits.argmax(1)
"""


def printed_by(write, shrunk):
    script = write("elsewhere/report.py", shrunk["script"])
    done = subprocess.run([sys.executable, script], cwd=script.parent, capture_output=True, text=True, check=True)
    return done.stdout.splitlines()


def test_a_swallowed_nan_comes_back_as_a_few_elements(cli, write, tmp_path):
    write("ops.py", OPS)
    run = cli("--impl", "argmax=ops.py:swallows_nan", "--only", "argmax/nan/nan-in*")
    (case,) = run.cases("fail")
    shrunk = case["shrunk"]
    logits = safetensors.torch.load_file(tmp_path / "tf-contract-report" / shrunk["file"])["logits"]
    assert logits.shape[0] == 1
    assert logits.shape[1] <= 4
    assert logits.isnan().any()

    replayed = cli(*shlex.split(shrunk["command"])[1:])
    assert replayed.status == 1
    assert f"ids[0] is {shrunk['finding']['got']}, accepted: {shrunk['finding']['accepted']}" in replayed.stdout
    assert cli(*shlex.split(case["command"])[1:]).status == 1
    assert cli("replay", case["address"], "--impl", "argmax=ops.py:right").status == 0
    assert run.cases("fail") == [case]  # replaying leaves the report alone

    # A later run fails the same case for another kernel, and saves nothing for it. The old file must not stand in.
    results = run.results
    results["options"]["impls"], results["kernels"][0]["cases"][0]["shrunk"] = ["argmax=ops.py:dies_on_wide_rows"], None
    (tmp_path / "tf-contract-report" / "results.json").write_text(json.dumps(results))
    assert "SIGABRT" in cli("replay", case["address"]).stdout

    assert printed_by(write, shrunk)[0].startswith(f"tensor([{shrunk['finding']['got']}]")


def test_a_fault_that_needs_earlier_calls_is_never_replayed_as_a_pass(cli, write):
    write("ops.py", OPS)
    run = cli("--impl", "argmax=ops.py:wrong_after_the_first_call", "--only", "argmax/ties/negative*", "--jobs", 1)
    (case,) = (case for case in run.cases("fail") if case["shrunk"])
    assert "needs earlier calls" in case["shrunk"]["finding"]["detail"]
    replayed = cli("replay", case["address"])
    assert replayed.status == 2
    assert case["shrunk"]["command"] in replayed.stderr
    assert case["shrunk"]["command"].startswith("tf-contract --only argmax --impl")


@pytest.mark.parametrize(
    ("kernel", "shows_the_fault"),
    [
        ("keeps_a_copy", lambda lines: lines[0] == lines[1] != lines[2]),
        ("keeps_its_output", lambda lines: lines[1].split()[1] == lines[2].split()[1]),
        ("clears_its_input", lambda lines: "[[0.]]" in lines[1] and "[[0.]]" not in lines[0]),
    ],
)
def test_the_script_shows_a_fault_that_one_result_does_not(cli, write, kernel, shows_the_fault):
    write("ops.py", OPS)
    (case,) = cli("--impl", f"argmax=ops.py:{kernel}", "--only", "argmax/repeat/again-M19-V300").cases("fail")
    assert shows_the_fault(printed_by(write, case["shrunk"]))


def test_a_copy_that_is_renewed_when_the_tensor_changes_is_no_fault(cli, write):
    write("ops.py", OPS)
    run = cli("--impl", "argmax=ops.py:keeps_a_copy_until_it_changes", "--only", "argmax/*again-M19-V300")
    assert [case["outcome"] for case in run.cases()] == ["pass", "pass"]


def test_the_script_pins_the_configuration_that_failed(cli, write):
    source = (Path(__file__).parent / "outside" / "argmaxes.py").read_text()
    write("ops.py", source.replace("0, _better)[1])", "0, _better)[1] + LANES // 4096)"))
    (case,) = cli("--impl", "argmax=ops.py:scanning_to_int32", "--only", "argmax/exact/normal-M19-V300").cases("fail")
    assert "LANES: 4096" in case["finding"]["detail"]
    assert printed_by(write, case["shrunk"])[0].startswith(f"tensor([{case['shrunk']['finding']['got']}]")


def test_a_crash_shrinks_too(cli, write):
    write("ops.py", OPS)
    run = cli("--impl", "argmax=ops.py:dies_on_wide_rows", "--only", "argmax/exact/normal-M19-V300")
    (case,) = run.cases("fail")
    assert case["shrunk"]["sizes"]["M"] == 1
    assert 100 < case["shrunk"]["sizes"]["V"] < 300
    assert "SIGABRT" in case["shrunk"]["finding"]["detail"]


def test_a_window_cuts_every_tensor_at_the_same_place():
    whole = Case("project_residual", "exact", "normal", {"M": 5, "N": 5, "K": 512})
    part = Case(
        "project_residual", "exact", "normal", {"M": 5, "N": 2, "K": 128}, window=Window(whole, {"N": 3, "K": 256})
    )
    before, after = (build(PROJECT_RESIDUAL, case, seed=0).arguments for case in (whole, part))
    np.testing.assert_array_equal(after["x"], before["x"][:, 256:384])
    np.testing.assert_array_equal(after["residual"], before["residual"][3:, 128:192])
    np.testing.assert_array_equal(after["residual_scales"], before["residual_scales"][3:, 2:3])


def test_an_input_saved_in_format_1_still_opens():
    from tf_contract.cases import ARGMAX

    saved = open_saved(Path(__file__).parent / "stored" / "failure-format-1.safetensors")
    assert saved.settings.impls == ("argmax=ops.py:swallows_nan",)
    assert np.isnan(build(ARGMAX, saved.case, seed=0).arguments["logits"]).any()
