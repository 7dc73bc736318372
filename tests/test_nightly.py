"""Shards and their merging, known findings, and the history of nights."""

from copy import deepcopy
from dataclasses import replace

import pytest

from tf_contract.errors import UsageError
from tf_contract.project import read_project
from tf_contract.reports.folder import write_reports
from tf_contract.reports.history import changes, history_for
from tf_contract.reports.known import fail_fixed, mark_known
from tf_contract.reports.merging import Unmergeable, merge
from tf_contract.reports.record import GATES, CaseRecord, Environment, Finding, KernelRecord, KnownFinding, Run, Shard
from tf_contract.reports.storage import load
from tf_contract.reports.verdict import verdict

CHECKS = """
import tf_contract as tc

def negate(x):
    y = -x
    if len(x) == 17:
        y[0] = 5
    return y.nan_to_num(0, float("inf"), float("-inf"))

contract = tc.contract(
    negate,
    inputs=lambda draw, M: {"x": draw.fp32(M)},
    returns=lambda M: {"y": tc.fp32[M]},
    oracle=lambda x: [tc.expect("y", tc.NAN, "NaN stays", where=x != x), tc.expect("y", -x, "y is -x")],
    sizes={"M": tc.rows()},
    controls=[tc.edit("exact", "no minus", "y = -x", "y = +x"), tc.edit("ties", "halved", "y = -x", "y = -x / 2")],
)
"""
KNOWN = """
[tool.tf-contract]
contracts = ["checks.py"]

[[tool.tf-contract.known]]
case = "negate/*"
rule = "NaN stays"
reason = "callers never pass NaN"
"""


def test_shards_merge_into_the_whole_run(cli, write, tmp_path):
    write("checks.py", CHECKS)
    write("pyproject.toml", KNOWN)
    whole = cli("--out", "whole")
    assert (whole.status, "1 fail, 0 known" in whole.summary, "2 red as planted" in whole.summary) == (1, False, True)
    assert "callers never pass NaN" in whole.stdout
    for index in (1, 2):
        assert "0 pass gates 1-4" in cli("--shard", f"{index}/2", "--out", f"part{index}").summary
    sizes = [len(load(tmp_path / f"part{index}").kernels[0].cases) for index in (1, 2)]
    assert abs(sizes[0] - sizes[1]) <= 1

    merged = cli("merge", "part2", "part1/results.json", "--history", "whole")
    assert (merged.status, merged.summary) == (1, whole.summary)
    outcomes = {case.address: case.outcome for case in load(tmp_path / "whole").kernels[0].cases}
    assert {case["address"]: case["outcome"] for case in merged.cases()} == outcomes
    assert {case["finding"]["rule"] for case in merged.cases("fail")} == {"y is -x"}
    report = tmp_path / "tf-contract-report"
    assert all((report / case["shrunk"]["file"]).is_file() for case in merged.cases("fail") if case["shrunk"])
    assert "0 new, 0 fixed, 0 flaky" in (report / "summary.md").read_text()

    refusals = {
        ("part1",): "missing shards: 2/2",
        ("part1", "part1", "part2"): "repeated",
        ("part1", "whole"): "not a shard",
    }
    for arguments, message in refusals.items():
        refused = cli("merge", *arguments, "--out", "refused")
        assert (refused.status, message in refused.stderr) == (2, True)
    assert not (tmp_path / "refused").exists()


@pytest.mark.parametrize("shard", ["0/2", "3/2", "1", "a/b"])
def test_a_bad_shard_is_refused(cli, shard):
    run = cli("--shard", shard)
    assert (run.status, "--shard takes I/N" in run.stderr) == (2, True)


def run_with(failing=None, *, day=1, commit="c1", share=0.5, **more):
    cases = [CaseRecord(f"k/{gate}/{name}", "pass", share=share) for gate in GATES for name in "ab"]
    for case in cases:
        if case.address in (failing or {}):
            case.outcome, case.finding = "fail", Finding("wrong result", failing[case.address])
    environment = Environment("cpu", "emulator", "", {}, commit)
    return Run(
        environment, "", f"2027-01-{day:02}", 0, "nightly", kernels=[KernelRecord("k", [], "m:k", cases=cases)], **more
    )


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed"),
        ({"profile": "quick"}, "profile"),
        ({"environment": Environment("cpu", "emulator", "", {}, "c2")}, "commit"),
        ({"options": {"impls": ["k=other.py:k"]}}, "options"),
        ({"shard": Shard(2, 2, "another plan")}, "cases, controls or kernel source"),
        ({"shard": Shard(2, 3, "plan")}, "number of shards"),
    ],
)
def test_mismatched_shards_are_refused(change, named):
    first = run_with(shard=Shard(1, 2, "plan"))
    with pytest.raises(Unmergeable, match=f"differ in their {named}"):
        merge({"a": first, "b": replace(first, **{"shard": Shard(2, 2, "plan")} | change)}, "")


def test_an_interrupted_shard_leaves_the_merged_run_unjudged():
    shards = {"a": run_with(shard=Shard(1, 2, "plan")), "b": run_with(shard=Shard(2, 2, "plan"), partial=True)}
    assert verdict(merge(shards, "")).status == 2


@pytest.mark.parametrize(
    ("failing", "device", "status", "known"),
    [
        ({"k/nan/a": "NaN stays"}, "", 0, 1),
        ({"k/nan/a": "NaN stays", "k/nan/b": "another rule"}, "", 1, 1),
        ({"k/nan/a": "NaN stays", "k/exact/a": "NaN stays"}, "", 1, 1),
        ({}, "", 1, 0),
        ({}, "cuda", 0, 0),
        ({"k/nan/a": "NaN stays"}, "cuda", 1, 0),
    ],
)
def test_a_known_finding_hides_only_itself_and_fails_once_fixed(failing, device, status, known):
    run = run_with(failing, known=[KnownFinding("K/nan/*", "nan STAYS", "why", device)])
    for case in run.kernels[0].cases:
        mark_known(case, run.known, "cpu")
    fail_fixed(run)
    assert verdict(run).status == status
    assert f" {known} known findings" in verdict(run).summary


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (KNOWN.replace('rule = "NaN stays"', ""), "needs `rule`"),
        (KNOWN.replace("callers never pass NaN", " "), "needs `reason`"),
        (KNOWN.replace("reason", "reasons"), "did you mean 'reason'"),
        (KNOWN.replace("[[", "[").replace("]]", "]"), "double brackets"),
    ],
)
def test_a_bad_known_finding_is_refused(write, tmp_path, text, message):
    write("pyproject.toml", text)
    with pytest.raises(UsageError, match=message):
        read_project(tmp_path)


def test_last_nights_record_carries_the_whole_history(tmp_path):
    nights = [["k/nan/a", "k/ties/a"], ["k/ties/a"], ["k/nan/a", "k/ties/a"], ["k/exact/b"]]
    earlier = []
    for day, failing in enumerate(nights, 1):
        run = run_with(dict.fromkeys(failing, "a rule"), day=day, commit=f"c{day}", share=day / 10)
        run.history = history_for(run, earlier)
        write_reports(run, tmp_path)
        earlier = [load(tmp_path)]
    since = changes(earlier[0])
    assert (since.new, since.fixed) == (["k/exact/b"], ["k/nan/a", "k/ties/a"])
    assert since.flaky == {"k/nan/a": ["fail", "pass", "fail", "pass"]}
    assert since.trend("k") == [(0, 0.1), (1, 0.2), (2, 0.3), (3, 0.4)]
    assert "Flaky (1)" in (tmp_path / "index.html").read_text()


def test_a_change_with_the_same_commit_and_seed_is_flaky():
    before, tonight = run_with(day=1), run_with({"k/repeat/a": "a rule"}, day=2)
    tonight.history = history_for(tonight, [before, deepcopy(tonight)])
    assert list(changes(tonight).flaky) == ["k/repeat/a"]
