"""GitHub's `::error` lines, which put a finding beside the kernel's source in a pull request."""

from collections.abc import Iterator
from pathlib import Path

from tf_contract.reports.groups import groups, missed_controls
from tf_contract.reports.record import Run
from tf_contract.reports.text import clipped, counted, visible
from tf_contract.reports.verdict import verdict

MOST_ANNOTATIONS = 10  # GitHub shows no more errors than this for one step
LONGEST_MESSAGE = 2000
_IN_A_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_A_PROPERTY = _IN_A_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def _place(*sources: str) -> dict[str, str]:
    """The first `file:line` that lies in the checkout: GitHub can annotate no other."""
    root = Path.cwd()
    for source in sources:
        file, _, line = source.rpartition(":")
        if file and line.isdecimal() and source.isprintable():
            path = Path(file).resolve()
            if path.is_relative_to(root) and "site-packages" not in path.parts:
                return {"file": path.relative_to(root).as_posix(), "line": line}
    return {}


def _error(title: str, message: str, *sources: str) -> str:
    properties = _place(*sources) | {"title": clipped(title, 200)}
    listed = ",".join(f"{name}={visible(text).translate(_IN_A_PROPERTY)}" for name, text in properties.items())
    return f"::error {listed}::{visible(clipped(message, LONGEST_MESSAGE)).translate(_IN_A_MESSAGE)}"


def _problems(run: Run) -> Iterator[tuple[str, ...]]:
    for group in groups(run):
        if group.outcome != "known":
            case = group.example
            what = "failed" if group.outcome == "fail" else "could not be judged"
            parts = case.address, case.finding, case.reason, case.command, case.shrunk and case.shrunk.command
            title = f"{group.kernel.name}: {counted(len(group.cases), 'case')} {what}"
            message = "\n".join(str(part) for part in parts if part)
            yield title, message, case.finding.source if case.finding else "", group.kernel.source
    for kernel, control in missed_controls(run):
        yield f"{kernel.name}/{control.gate}: missed control", f"{control.name}\n{control.reason}", kernel.source


def annotations(run: Run) -> list[str]:
    """One for each group of failures and each missed control, and at least one unless the run passed."""
    problems = list(_problems(run))
    result = verdict(run)
    if len(problems) > MOST_ANNOTATIONS:
        kept = MOST_ANNOTATIONS - 1
        problems[kept:] = [(f"tf-contract: {len(problems) - kept} more in the report", result.summary)]
    elif result.status and not problems:
        problems = [(f"tf-contract: {result.headline}", result.caveats)]
    return [_error(*problem) for problem in problems]
