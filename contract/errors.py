"""The ways a run goes wrong, kept apart because each ends differently."""

import difflib
import re
import traceback
from collections.abc import Iterable
from pathlib import Path

from tf_contract.reports.record import Finding, Kind

_LIBRARY = re.compile(r"/(site|dist)-packages/(torch|triton|numpy)/|/lib/python3[^/]*/(?!site-packages)|^<")
_HARNESS = str(Path(__file__).parent)


class UsageError(Exception):
    """Bad input from the user: one message and exit status 2."""


class NotRunHere(BaseException):
    """The case needs something this machine lacks. Not an `Exception`, so that no launcher swallows it."""


class Broken(Exception):
    """The kernel broke a rule, which ends its case."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.rule)
        self.finding = finding


def broken(kind: Kind, rule: str, detail: str = "") -> Broken:
    return Broken(Finding(kind, rule, detail))


def unknown(what: str, name: str, known: Iterable[str]) -> UsageError:
    names = sorted(set(known))
    if nearest := difflib.get_close_matches(name.lower(), names, n=1):
        return UsageError(f"no {what} is called {name!r}; did you mean {nearest[0]!r}?")
    return UsageError(f"no {what} is called {name!r}; there are: {', '.join(names) or 'none'}")


def users_line(error: BaseException) -> str:
    """The innermost `file:line` of a traceback that is neither a library's nor the harness's."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}"
    return line_among(traceback.extract_tb(error.__traceback__))


def line_among(frames: traceback.StackSummary) -> str:
    for frame in reversed(frames):
        in_harness = frame.filename.startswith(_HARNESS) and Path(frame.filename).parent.name not in (
            "kernels",
            "cases",
        )
        if not in_harness and not _LIBRARY.search(frame.filename):
            return f"{frame.filename}:{frame.lineno}"
    return ""


def describe(error: BaseException) -> str:
    text = str(error).strip()
    return f"{type(error).__name__}: {text if len(text) < 1000 else text[:500] + ' [...] ' + text[-500:]}"
