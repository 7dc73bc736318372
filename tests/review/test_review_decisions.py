"""What runs, what blocks and what the comment holds, on made-up fingerprints and records."""

from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from tf_contract.reports.record import CaseRecord, Finding, KernelRecord
from tf_contract.reports.review_comment import render_comment
from tf_contract.reports.review_folder import render_review
from tf_contract.reports.review_record import Difference, KernelChange, Review, Weakening
from tf_contract.review import outcomes
from tf_contract.review.changes import Changes
from tf_contract.review.fingerprints import Fingerprint
from tf_contract.review.sides import Side
from tf_contract.settings import Settings

MAPPED = '[tool.setuptools.package-dir]\n"tf_contract" = "contract"\n"tf_contract.kernels" = "kernels"\n'
BASE = Fingerprint(
    "k", [], "m:k", {"k/exact/a": "once"}, files=["kernels/k.py"], launches={"k/exact/a": ("ir", "grid", True)}
)


@pytest.mark.parametrize(
    ("file", "differences", "code", "runs"),
    [
        ("README.md", {}, "same", False),
        ("kernels/other.py", {}, "same", False),
        ("kernels/k.py", {}, "same", False),
        ("contract/interval.py", {}, "same", True),
        ("kernels/tiles.json", {}, "not compared", True),
        ("kernels/other.py", {"opaque": "it uses eval()"}, "not compared", True),
        ("kernels/k.py", {"launches": None}, "not compared", True),
        ("kernels/k.py", {"launches": {"k/exact/a": ("ir", "other", True)}}, "other launches", True),
        ("kernels/k.py", {"launches": {"k/exact/a": ("ir", "grid", False)}, "source": "other"}, "not compared", True),
    ],
)
def test_what_runs(write, tmp_path, monkeypatch, file, differences, code, runs):
    write("pyproject.toml", MAPPED)
    monkeypatch.chdir(tmp_path)
    side = Side("head", tmp_path, tmp_path, Settings())
    change = Changes(side, side, [file]).of(BASE, replace(BASE, **differences))
    assert (change.code, change.runs) == (code, runs)
    assert (change.words == "same code, same launches") != runs


def kernel(*arguments, **fields):
    return KernelRecord("k", [], "m:k", cases=[CaseRecord("k/exact/a", *arguments, **fields)])


@pytest.mark.parametrize(("rule", "wrong", "new"), [("rule", 3, False), ("rule", 4, True), ("other", 3, True)])
def test_an_old_failure_excuses_only_itself(rule, wrong, new):
    before = kernel("fail", Finding("wrong result", "rule", wrong=3))
    after = kernel("fail", Finding("wrong result", rule, wrong=wrong))
    assert len(list(outcomes.failures(before, after, new=new))) == 1
    assert not list(outcomes.failures(before, after, new=not new))


def test_a_bound_that_is_used_more_is_listed():
    less, more = kernel("pass", share=0.2), kernel("pass", share=0.7)
    assert [(each.before, each.after) for each in outcomes.bounds_used_more(less, more)] == [(0.2, 0.7)]
    assert not list(outcomes.bounds_used_more(more, less))


def test_what_could_not_be_judged_is_no_pass_whatever_is_accepted():
    review = Review("main", "0" * 40, "", weakenings=[Weakening("bound:k", "")], unjudged=["k: the oracle raised"])
    review.accept(["*"])
    assert (review.status, review.unused_acceptances) == (1, ["*"])
    review.accept(["bound:k"])
    assert review.status == 2


def test_a_huge_review_fits_a_comment_and_its_text_stays_text():
    text = "<img src=x> ``` @all [a](b)\n" * 200
    failure = Difference(text, text, 1, CaseRecord("k/exact/a", "fail", Finding("raised", text, text)))
    review = Review(text, "0" * 40, text, new_failures=[failure] * 200, old_failures=[failure] * 200)
    review.weakenings, review.kernels = [Weakening(text, text, text)] * 200, [KernelChange(text, "new", [text])] * 200
    comment = render_comment(review)
    assert len(comment) < 65_536
    assert "more, in `index.html`" in comment
    for page in (MarkdownIt().render(comment), render_review(review)):
        assert "&lt;img src=x&gt;" in page
        assert "<img src=x>" not in page
