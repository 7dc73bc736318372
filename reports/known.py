"""Known findings: failures that a project has listed, with a reason. They are shown, and do not fail the run."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from tf_contract.reports.record import CaseRecord, Finding, KnownFinding, Run


def _names(entry: KnownFinding, case: CaseRecord, device: str) -> bool:
    return entry.device in ("", device) and fnmatchcase(case.address.lower(), entry.case.lower())


def _explains(entry: KnownFinding, case: CaseRecord) -> bool:
    """The rule is what keeps an entry from hiding a different failure of the same case."""
    return entry.rule.lower() in str(case.finding or "").lower()


def mark_known(case: CaseRecord, entries: Iterable[KnownFinding], device: str) -> None:
    if case.outcome == "fail":
        for entry in entries:
            if _names(entry, case, device) and _explains(entry, case):
                case.outcome, case.reason = "known", entry.reason
                return


def fail_fixed(run: Run) -> None:
    """An entry that no longer explains anything fails the run, since it would hide the fault's return."""
    if run.partial or run.shard:
        return
    for entry in run.known:
        named = [
            (kernel, case)
            for kernel in run.kernels
            for case in kernel.cases
            if _names(entry, case, run.environment.device)
        ]
        unselected = any(kernel.narrowed and case.address.lower() != entry.case.lower() for kernel, case in named)
        passed = [case for _, case in named if case.outcome == "pass" and not case.sampled]
        if passed and not unselected and not any(_explains(entry, case) for _, case in named):
            detail = (
                f"nothing that {entry.case!r} names breaks {entry.rule!r} any more. Remove it from [tool.tf-contract], "
                "or narrow its `case` or `device` if it fails only elsewhere"
            )
            passed[0].outcome, passed[0].finding = (
                "fail",
                Finding("fixed", "a known finding is removed once it is fixed", detail),
            )
