import pytest
from junitparser import Error, Failure, JUnitXml
from made_up_runs import ENDINGS, hostile, mixed

from tf_contract.reports.digest import Digest
from tf_contract.reports.junit import render_junit


def parsed(record):
    return JUnitXml.fromstring(render_junit(Digest(record)).encode())


def by_name(record):
    return {test.name: test for suite in parsed(record) for test in suite}


@pytest.mark.parametrize("ending", ENDINGS)
def test_it_agrees_with_the_exit_status(ending):
    status, record = ENDINGS[ending]
    results = {type(result) for test in by_name(record).values() for result in test.result}
    assert (1 if Failure in results else 2 if Error in results else 0) == status


@pytest.mark.parametrize("word", ["not run", "sampled", "known", "waived", "unproven", "narrowed"])
def test_what_was_not_checked_is_skipped_with_its_reason(word):
    [skipped] = [test for test in by_name(ENDINGS[word][1]).values() if not test.is_passed]
    assert skipped.is_skipped
    assert skipped.result[0].message.startswith(f"{word}: ")


def test_require_all_blames_the_case_that_did_not_run():
    assert by_name(ENDINGS["required case"][1])["add/limits/huge"].is_failure


def test_the_stated_counts_are_those_of_the_tests():
    xml = parsed(mixed())
    stated = xml.tests, xml.failures, xml.errors, xml.skipped
    xml.update_statistics()
    assert stated == (xml.tests, xml.failures, xml.errors, xml.skipped) == (169, 152, 0, 3)


def test_a_failure_gives_the_finding_and_its_commands():
    [result] = by_name(mixed())["add/exact/edge-K7"].result
    assert result.message == "out is the sum: out[0, 3] is 2, accepted: 3 (2 of 8 wrong)"
    assert result.text.endswith("repeat: tf-contract --only add/exact/edge-K7\nreplay: replay a")


def test_hostile_text_stays_text():
    name, test = next(iter(by_name(hostile()).items()))
    for text in (name, test.result[0].text):
        assert "</script><script>" in text
        assert "]]> &amp;" in text
        assert r"\x00\x1b[2J\r\x85\u202e\u2028\ud800\uffff" in text
