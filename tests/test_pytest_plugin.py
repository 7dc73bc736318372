"""`pytest --tf-contract`, run as a user would, on a plain torch kernel."""

import json
import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

CONTRACT = """
    import tf_contract as tc

    def double(x):
        return x * 2

    def loses_nan(x):
        return (x * 2).nan_to_num(0.0, float("inf"), -float("inf"))

    contract = tc.contract(
        double,
        inputs=lambda draw, K: {"x": draw.bf16(K)},
        returns=lambda K: {"y": tc.bf16[K]},
        oracle=lambda x: {"y": tc.bf16.round(2 * x)},
        sizes={"K": tc.size(up_to=16)},
        waive={"ties": "doubling is exact"},
        controls=[
            tc.edit("exact", "triples", "return x * 2", "return x * 3"),
            tc.edit("exact", "harmless", "return x * 2", "return x + x"),
            tc.edit("repeat", "for a GPU", "return x * 2", "return x", needs_gpu=True),
        ],
    )
"""
ASKED = ("--tf-contract", "--tf-contracts=double.py", "--tf-device=cpu", "--tf-jobs=1")


@pytest.fixture
def run(tmp_path, write, monkeypatch, capfd):
    """Gives the status and the output, and each test's result and message."""
    write("double.py", CONTRACT)
    monkeypatch.chdir(tmp_path)

    def run(*arguments, apart=False):
        arguments = ["--strict-markers", "--junitxml=junit.xml", "-p", "no:hypothesispytest", *arguments]
        # Runs in this process share one fork server, which saves seconds each.
        status = subprocess.call([sys.executable, "-m", "pytest", *arguments]) if apart else pytest.main(arguments)
        done = SimpleNamespace(status=status, output="".join(capfd.readouterr()))
        file = tmp_path / "junit.xml"
        tests = ElementTree.parse(file).iter("testcase") if file.exists() else ()
        return done, {test.get("name"): (test[0].tag, test[0].text) if len(test) else ("passed", "") for test in tests}

    return run


def test_gates_and_controls_are_tests_under_xdist(run, write):
    write("test_own.py", "def test_own(): pass")
    done, tests = run(*ASKED, "-n2", "-k", "not limits", apart=True)
    assert done.status == 1
    assert {name: result for name, (result, _) in tests.items()} == {
        "test_own": "passed",
        "double/exact": "passed",
        "double/exact/ran-in-full": "passed",
        "double/exact/control: triples": "passed",
        "double/exact/control: harmless": "failure",
        "double/nan": "passed",
        "double/nan/ran-in-full": "passed",
        "double/ties": "skipped",
        "double/repeat": "passed",
        "double/repeat/ran-in-full": "skipped",
        "double/repeat/control: for a GPU": "skipped",
    }
    assert "+    return x + x" in tests["double/exact/control: harmless"][1]
    assert "waived: doubling is exact" in tests["double/ties"][1]
    assert "needs a GPU" in tests["double/repeat/ran-in-full"][1]


def test_a_failure_shows_a_replay_command_that_works(run, cli):
    done, tests = run(*ASKED, "--tf-impl=double=double.py:loses_nan", "-k", "double/nan and not full")
    ((result, text),) = tests.values()
    assert (done.status, result) == (1, "failure")
    assert "Traceback" not in done.output
    command = next(line.split()[2:] for line in text.splitlines() if "replay: " in line)
    assert cli(*command, "--device", "cpu").status == 1


@pytest.mark.parametrize(("more", "result"), [((), "skipped"), (("--tf-require-all",), "failure")])
def test_a_gate_of_which_nothing_ran_never_passes(run, more, result):
    _, tests = run(*ASKED, "--tf-only=double/repeat/graph*", *more)
    assert list(tests) == ["double/repeat", "double/repeat/ran-in-full"]
    assert all(outcome == result and "needs a GPU" in text for outcome, text in tests.values())


def test_a_known_finding_is_expected_to_fail_until_it_is_fixed(run, write):
    entries = (f'{{case = "double/{gate}/*", rule = "y", reason = "listed"}}' for gate in ("nan", "exact"))
    write("pyproject.toml", f"[tool.tf-contract]\nknown = [{', '.join(entries)}]")
    done, tests = run(*ASKED, "--tf-impl=double=double.py:loses_nan", "-k", "known or (double/nan and not full)")
    assert "1 failed" in done.output
    assert "1 xfailed" in done.output
    assert "'double/exact/*'" in tests["known-findings-still-fail"][1]
    assert "'double/nan/*'" not in tests["known-findings-still-fail"][1]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ((*ASKED, "--tf-only=duoble"), 2, "did you mean 'double'?"),
        (("--tf-only=double",), 4, "--tf-only does nothing without --tf-contract"),
        (("--tf-contract", "--tf-jobs=0"), 4, "--tf-jobs must be positive"),
    ],
)
def test_bad_input_gets_one_message(run, arguments, status, message):
    done, _ = run(*arguments)
    assert done.status == status
    assert message in done.output
    assert "Traceback" not in done.output


def test_unasked_it_adds_no_test_and_imports_nothing_heavy(run, write, tmp_path):
    write("test_own.py", "import json, sys\ndef test_own(): open('loaded', 'w').write(json.dumps(list(sys.modules)))")
    _, tests = run(apart=True)
    loaded = set(json.loads((tmp_path / "loaded").read_text()))
    assert list(tests) == ["test_own"]
    assert {name for name in loaded if name.startswith("tf_contract.")} == {"tf_contract.pytest_plugin"}
    assert not loaded & {"numpy", "torch", "triton", "hypothesis", "pandas"}
