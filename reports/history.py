"""Tonight beside earlier nights: what is new, what is fixed, what is flaky, and how much of each bound is used.

A record keeps a digest of the nights before it, so last night's `results.json` alone carries the whole history.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from tf_contract.reports.record import Night, Run

MOST_NIGHTS = 30


def _failures_and_passes(run: Run) -> tuple[set[str], set[str]]:
    """Cases by their address, and controls as `kernel/gate: name`."""
    outcomes: dict[str, str] = {}
    for kernel in run.kernels:
        outcomes |= {case.address: case.outcome for case in kernel.cases}
        outcomes |= {f"{kernel.name}/{control.gate}: {control.name}": control.outcome for control in kernel.controls}
    failed = {name for name, outcome in outcomes.items() if outcome in ("fail", "missed")}
    return failed, {name for name, outcome in outcomes.items() if outcome in ("pass", "red as planted")}


def _night(run: Run, of_interest: set[str]) -> Night:
    failed, passed = _failures_and_passes(run)
    shares = {kernel.name: [case.share for case in kernel.cases if case.share is not None] for kernel in run.kernels}
    worst = {name: max(values) for name, values in shares.items() if values}
    return Night(run.started, run.environment.commit, run.seed, sorted(failed), sorted(passed & of_interest), worst)


def history_for(run: Run, earlier: Iterable[Run]) -> list[Night]:
    earlier = [each for each in earlier if each.started != run.started or each.kernels != run.kernels]
    remembered = [night for each in earlier for night in each.history]
    ever_failed = {name for night in remembered for name in night.failed}
    ever_failed.update(*(_failures_and_passes(each)[0] for each in (run, *earlier)))
    nights = {night.started: night for night in (*remembered, *(_night(each, ever_failed) for each in earlier))}
    return [nights[started] for started in sorted(nights)][-MOST_NIGHTS:]


@dataclass(frozen=True)
class Changes:
    nights: list[Night]  # tonight is the last
    new: list[str]
    fixed: list[str]
    flaky: dict[str, list[str]]  # each night's word: "fail", "pass" or "not run"

    def trend(self, kernel: str) -> list[tuple[int, float]]:
        return [(index, night.shares[kernel]) for index, night in enumerate(self.nights) if kernel in night.shares]


def changes(run: Run) -> Changes | None:
    if not run.history:
        return None
    ever_failed = {name for night in run.history for name in night.failed} | _failures_and_passes(run)[0]
    nights = [*run.history, _night(run, ever_failed)]
    words = [dict.fromkeys(night.passed, "pass") | dict.fromkeys(night.failed, "fail") for night in nights]
    flaky = {}
    for name in sorted(ever_failed):
        judged = [(night, each[name]) for night, each in zip(nights, words, strict=True) if name in each]
        flips = [(a, b) for (a, before), (b, after) in pairwise(judged) if before != after]
        returned = [word for _, word in judged][next(i for i, (_, word) in enumerate(judged) if word == "fail") :]
        if any(_same_experiment(*flip) for flip in flips) or ("pass", "fail") in pairwise(returned):
            flaky[name] = [each.get(name, "not run") for each in words]
    last, tonight = nights[-2:]
    new = [name for name in tonight.failed if words[-2].get(name) != "fail"]
    return Changes(nights, new, [name for name in last.failed if words[-1].get(name) == "pass"], flaky)


def _same_experiment(a: Night, b: Night) -> bool:
    return bool(a.commit) and not a.commit.endswith("-dirty") and (a.commit, a.seed) == (b.commit, b.seed)
