import re

import pytest
from made_up_runs import ENDINGS, failure, hostile, kernel, mixed, run

from tf_contract.reports import terminal
from tf_contract.reports.annotations import annotations
from tf_contract.reports.verdict import verdict


@pytest.fixture(autouse=True)
def outside_github(monkeypatch, tmp_path):
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    monkeypatch.chdir(tmp_path)


def printed(record):
    return "\n".join(terminal.lines(record)).splitlines()


def test_findings_are_few_and_come_before_the_table():
    lines = printed(mixed())
    assert [line for line in lines if re.match("[A-Z]+ ", line)] == [
        "FAIL add/exact/edge-K7",
        "FAIL add/exact/edge-K0",
        "FAIL add/nan/row",
        "KNOWN add/ties/old",
        "MISSED mul/nan: a clamp swallows NaN",
        verdict(mixed()).summary,
    ]
    assert "    and 148 more at add/exact, in the report" in lines
    assert "    replay: replay a" in lines
    assert re.split("  +", lines[-4]) == ["add", "FAIL 150/151", "FAIL 1/2", "known", "pass 1", "pass 1", "1/1 red"]


@pytest.mark.parametrize("word", ["waived", "unproven", "narrowed", "partial", "unjudged"])
def test_the_table_names_what_was_not_checked(word):
    assert word in printed(ENDINGS[word][1])[1]


def test_users_text_steers_neither_the_terminal_nor_the_runner():
    lines = printed(hostile())
    assert all(line.isprintable() for line in lines)
    assert [line for line in lines if line.startswith("SUMMARY")] == [lines[-1]]
    assert not [line for line in lines if line.lstrip().startswith("::") or "##[" in line]


def test_annotations_come_before_the_table_on_github(monkeypatch):
    plain = printed(mixed())
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    assert len(annotations(mixed())) == 3
    assert printed(mixed()) == [*plain[:-5], *annotations(mixed()), *plain[-5:]]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_run_is_annotated_exactly_when_it_did_not_pass(ending):
    status, record = ENDINGS[ending]
    assert bool(annotations(record)) == bool(status)


@pytest.mark.parametrize(
    ("found_at", "kernel_at", "place"),
    [
        ("{}/ops/a,b.py:12", "{}/ops/k.py:3", "file=ops/a%2Cb.py,line=12,"),
        ("", "{}/ops/k.py:3", "file=ops/k.py,line=3,"),
        ("/elsewhere/lib.py:9", "ops/k.py:3", "file=ops/k.py,line=3,"),
        ("{}/.venv/site-packages/lib.py:9", "{}/../k.py:3", ""),
    ],
)
def test_an_annotation_lies_on_a_line_of_the_checkout(found_at, kernel_at, place, tmp_path):
    case = failure("add/exact/edge", "100% holds")
    case.finding.source = found_at.format(tmp_path)
    [line] = annotations(run(kernel("add", case, source=kernel_at.format(tmp_path))))
    assert line.startswith(f"::error {place}title=add%3A 1 case failed::add/exact/edge%0A100%25 holds")


def test_annotations_are_bounded_and_name_every_kernel_first():
    noisy = kernel("add", *(failure(f"add/exact/{number}", f"rule {number}") for number in range(40)))
    lines = annotations(run(noisy, kernel("mul", failure("mul/nan/row"))))
    assert len(lines) == 10
    assert "mul/nan/row" in lines[1]
    assert "32 more in the report" in lines[-1]


def test_a_hostile_annotation_is_one_command():
    lines = annotations(hostile())
    assert len(lines) == 3
    assert all(re.fullmatch("::error title=[^:,]+::.+", line) and line.isprintable() for line in lines)
