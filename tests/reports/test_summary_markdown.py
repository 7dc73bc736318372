import re

import pytest
from made_up_runs import ENDINGS, control, failure, hostile, kernel, mixed, run
from markdown_it import MarkdownIt

from tf_contract.reports.digest import Digest
from tf_contract.reports.markdown import render_markdown
from tf_contract.reports.verdict import verdict


def test_the_verdict_comes_first_and_failures_are_grouped():
    text = render_markdown(Digest(mixed()))
    assert text.startswith("## tf-contract: Fail\n")
    assert verdict(mixed()).summary in text
    assert re.findall(r"\*\*fail\*\* (.*)", text) == [
        "`add`, 150 cases: `out is the sum`",
        "`add`, 1 case: `NaN stays in its row`",
    ]
    assert "| `mul` | 4 pass | 1 pass | 1 pass | 1 pass | 1 pass | **1 missed** |" in text


@pytest.mark.parametrize("word", ["not run", "sampled", "waived", "unjudged", "unproven", "narrowed", "partial"])
def test_what_was_not_checked_is_listed(word):
    text = render_markdown(Digest(ENDINGS[word][1]))
    assert f"- **{word}** " in text.partition("### Not checked")[2]
    assert not text.startswith("## tf-contract: Pass\n")


def test_hostile_text_appears_only_as_code():
    html = MarkdownIt("commonmark").enable("table").render(render_markdown(Digest(hostile())).encode().decode())
    assert "window.hacked" in html
    assert html.count("<td>") == 7
    assert not re.search("hacked|evil|@team|head\n|obeyed|all is well", re.sub("(?s)<code.*?</code>", "", html))


def test_it_fits_a_comment_however_much_fails():
    long = "word " * 1000
    cases = [failure(f"add/exact/{number}", f"{number} {long}") for number in range(20)]
    kernels = [kernel(f"kernel_{number}", *cases, controls=[control("missed", long)]) for number in range(50)]
    text = render_markdown(Digest(run(*kernels)))
    assert len(text) < 65_536
    assert "And 990 more" in text
