import pytest
from made_up_runs import ENDINGS, kernel, mixed, run, sampled

from tf_contract.reports.standing import gate_standing
from tf_contract.reports.verdict import verdict


@pytest.mark.parametrize("ending", ENDINGS)
def test_exit_status(ending):
    status, record = ENDINGS[ending]
    assert verdict(record).status == status


def test_summary_line():
    assert verdict(mixed()).summary == (
        "SUMMARY 2 kernels: 1 pass gates 1-4, 1 fail, 1 known findings; "
        "2 controls: 1 red as planted, 1 missed; 0 limit problems"
    )


@pytest.mark.parametrize("ending", ["partial", "narrowed", "error", "gate without cases", "known"])
def test_a_kernel_counts_as_passing_only_when_all_of_it_passed(ending):
    assert " 0 pass gates 1-4, 0 fail" in verdict(ENDINGS[ending][1]).summary


def test_a_limit_problem_is_counted_apart():
    summary = verdict(ENDINGS["limit problem"][1]).summary
    assert "1 pass gates 1-4, 0 fail" in summary
    assert summary.endswith("1 limit problems")


@pytest.mark.parametrize(
    ("ending", "caveat"),
    [
        ("not run", "not run here: 1 of 6 cases"),
        ("sampled", "sampled"),
        ("unjudged", "unjudged: add"),
        ("unproven", "unproven (no controls): add"),
        ("partial", "partial"),
    ],
)
def test_caveats(ending, caveat):
    assert caveat in verdict(ENDINGS[ending][1]).caveats
    assert caveat not in verdict(ENDINGS["clean"][1]).caveats


def test_a_gate_with_only_sampled_cases_is_not_called_a_pass():
    record = run(kernel("add", sampled(), without="limits"))
    assert gate_standing(record, record.kernels[0], "limits") == "sampled"
