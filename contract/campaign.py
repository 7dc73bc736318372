"""Trying the mutants of one kernel on the cases that the real kernel passes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from tf_contract.errors import UsageError
from tf_contract.launches import Launched
from tf_contract.mutants import Mutant
from tf_contract.planned import Case
from tf_contract.pool import Lane
from tf_contract.reports.record import CaseRecord
from tf_contract.runner import RED_KINDS, Runner
from tf_contract.spec import Control

Outcome = Literal["caught", "survived", "raised", "hung", "did not compile", "same code"]

# A mutant has hung after this many times the real kernel's seconds, plus time to compile.
SLOWDOWN = 10
COMPILING_SECONDS = {"cpu": 5.0, "cuda": 30.0}
UNDEFINED_NAME = "_tf_contract_was_here"


class Fate(NamedTuple):
    outcome: Outcome
    detail: str = ""


@dataclass(frozen=True)
class Tried:
    case: Case
    record: CaseRecord
    launches: list[Launched]

    @property
    def specializations(self) -> frozenset[str]:
        return frozenset(launch.specialization for launch in self.launches)

    @property
    def codes(self) -> list[str]:
        return [launch.code for launch in self.launches]


class Campaign:
    def __init__(self, runner: Runner, kernel: str) -> None:
        self.runner, self.kernel = runner, kernel
        self.baseline: list[Tried] = []
        self._useful: list[Tried] = []
        self._catches: Counter[tuple[str, int | str | None]] = Counter()

    def _try(self, lane: Lane, case: Case, control: Control | None = None, timeout: float = 0) -> Tried:
        lane.ask("launches")  # a fresh worker begins to watch
        record = self.runner.attempt(lane, case, control, timeout) if control else self.runner.case(lane, case)
        return Tried(case, record, lane.ask("launches"))

    def run_the_real_kernel(self) -> list[CaseRecord]:
        """Gives the cases that stand in the way of a campaign."""
        cases = [case for case in self.runner.selected[self.kernel].cases if not case.chip]
        tried = {case.address: each for case, each in self.runner.pool.map(self._try, cases)}
        self.baseline = [tried[case.address] for case in cases]
        self._useful = _varied_first([each for each in self.baseline if each.record.outcome == "pass"])
        return [each.record for each in self.baseline if each.record.outcome in ("fail", "error")]

    def fates(self, mutants: list[Mutant]) -> Iterator[tuple[Mutant, Fate]]:
        if not any(real.launches for real in self._useful):
            raise UsageError(f"no case of {self.kernel} that runs here launches a Triton kernel")
        unedited = Control("exact", "no change")
        try:
            ((_, copy),) = self.runner.pool.map(
                lambda lane, real: self._try(lane, real.case, unedited), self._useful[:1]
            )
            if copy.record.outcome != "pass":
                raise UsageError(str(copy.record.finding or copy.record.reason))
        except UsageError as error:
            raise UsageError(f"cannot mutate {self.kernel}, since even an unedited copy fails: {error}") from None
        return self.runner.pool.map(self._fate, mutants)

    def _fate(self, lane: Lane, mutant: Mutant) -> Fate:
        fate = self._hunt(lane, mutant)
        # Code in a branch that no case compiles is also unchanged, but that is a gap in the cases.
        if fate.outcome == "same code" and self._hunt(lane, replace(mutant, new=UNDEFINED_NAME)).outcome == "same code":
            return Fate("survived", "no case that ran compiles this code")
        return fate

    def _hunt(self, lane: Lane, mutant: Mutant) -> Fate:
        control, unchanged = mutant.control, set[str]()
        passed, unjudged = 0, []
        for real in self._likeliest_first(mutant):
            # A case with no launch on record is tried all the same: its launcher may have bypassed Triton's own path.
            if real.launches and real.specializations <= unchanged:
                continue
            limit = COMPILING_SECONDS[self.runner.environment.device] + SLOWDOWN * real.record.seconds
            tried = self._try(lane, real.case, control, min(limit, self.runner.settings.timeout))
            if tried.record.finding and tried.record.outcome == "fail":
                fate = Fate(_outcome_of_failure(tried, real), f"{real.case.address}: {tried.record.finding}")
                if fate.outcome == "caught":
                    self._catches.update((real.case.address, key) for key in (mutant.line, mutant.kind, None))
                return fate
            if tried.codes == real.codes:
                unchanged |= real.specializations
            elif tried.record.outcome == "pass":
                passed += 1
            else:
                unjudged.append(tried.record.reason)
        if not passed and not unjudged:
            return Fate("same code")
        doubt = f"; {len(unjudged)} more could not be judged: {unjudged[0]}" if unjudged else ""
        return Fate("survived", f"it passes all {passed} cases whose code it changes{doubt}")

    def _likeliest_first(self, mutant: Mutant) -> list[Tried]:
        """A case that caught a mutant of the same line or kind will probably catch this one."""

        def promise(real: Tried) -> float:
            line, kind, every = (self._catches[real.case.address, key] for key in (mutant.line, mutant.kind, None))
            return (20 * line + 4 * kind + every) / (real.record.seconds + 0.2)

        return sorted(self._useful, key=promise, reverse=True)


def _outcome_of_failure(tried: Tried, real: Tried) -> Outcome:
    assert tried.record.finding
    if tried.codes[-1:] == [""] and (tried.record.finding.kind not in RED_KINDS or "" not in real.codes):
        return "did not compile"
    if tried.record.finding.kind in RED_KINDS:
        return "caught"
    return "hung" if tried.record.finding.kind == "timed out" else "raised"


def _varied_first(tried: list[Tried]) -> list[Tried]:
    """One case of each sort and of each specialization before a second of any, and the quick ones first."""
    turns, seen = {}, Counter[object]()
    for each in tried:
        sorts = (each.case.label, each.specializations)
        turns[each.case.address] = min(seen[sort] for sort in sorts)
        seen.update(sorts)
    return sorted(tried, key=lambda each: (not each.launches, turns[each.case.address], each.record.seconds))
