"""Running single cases and controls on the workers of a pool."""

import threading
from collections import Counter
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from tf_contract.errors import Broken, UsageError
from tf_contract.ordering import unlike_first
from tf_contract.planned import Case
from tf_contract.pool import Lane, Pool
from tf_contract.project import read_project
from tf_contract.rehearsal import SHORT_RUN, Rehearsal
from tf_contract.reports.known import mark_known
from tf_contract.reports.record import CaseRecord, ControlRecord, Environment, Finding, Shrunk
from tf_contract.reports.storage import write_atomically
from tf_contract.saved import file_for
from tf_contract.selection import Selected
from tf_contract.settings import replay_command
from tf_contract.shrinking import confirmed, needs_earlier_calls, shrink
from tf_contract.spec import Control
from tf_contract.turns import PLACE_BYTES, Turns

MOST_WATCHED_WORK = 2**18  # the emulator can only fail a stream or a graph case, never pass it, so it tries small ones
# After this many, more of the same would only cost time.
MOST_HANGS_OF_A_KERNEL = 2
MOST_CRASHES_AT_A_GATE = 4
# A control that raises, crashes or hangs has not shown that the gate sees its fault.
RED_KINDS = ("wrong result", "bad access", "past a limit", "missing refusal", "not capturable")


class Runner:
    def __init__(
        self, pool: Pool, environment: Environment, selection: list[Selected], rehearsal: Rehearsal | None
    ) -> None:
        self.pool, self.settings, self.environment = pool, pool.settings, environment
        self.selected = {each.contract.name: each for each in selection}
        self._rehearsal = rehearsal
        self._turns: dict[int, Turns] = {}
        self.known = read_project().known
        self._losses: Counter[str] = Counter()
        self._results: dict[str, CaseRecord] = {}
        self._claims: dict[str, threading.Lock] = {}

    @property
    def emulated(self) -> bool:
        return self.environment.device == "cpu"

    def load(self, lane: Lane, kernel: str) -> str:
        """Import a kernel, under a longer time limit than a case has."""
        plainest = min(self.selected[kernel].cases, key=lambda case: (bool(case.extra), case.work == 0, case.work))
        try:
            source: str = lane.ask("load", plainest)
        except Broken as error:
            raise UsageError(f"cannot import {kernel}: {error.finding.detail}") from None
        lane.loaded.add(kernel)
        return source

    def needs_gpu(self, case: Case) -> bool:
        on_gpu_only = case.emulation == "none" or (
            case.procedure in ("stream", "graph") and case.work > MOST_WATCHED_WORK
        )
        return self.emulated and (on_gpu_only or self.selected[case.kernel].contract.needs_gpu)

    def takes_turns(self, case: Case) -> bool:
        return case.heavy and not self.emulated

    def attempt(self, lane: Lane, case: Case, control: str | Control | None = None, timeout: float = 0) -> CaseRecord:
        if self.needs_gpu(case):
            return CaseRecord(case.address, "not run here", reason="needs a GPU")
        if case.kernel not in lane.loaded:
            self.load(lane, case.kernel)
        timeout = timeout or self.settings.timeout
        try:
            if self.takes_turns(case):
                return self._in_turn(lane, case, control, timeout)
            record: CaseRecord = lane.ask("run", case, control, timeout=timeout)
        except Broken as error:
            return CaseRecord(case.address, "fail", error.finding)
        return record

    def _turns_of(self, lane: Lane) -> Turns:
        if lane.gpu not in self._turns:
            self._turns.setdefault(lane.gpu, Turns(lane.ask("free_memory")))
        return self._turns[lane.gpu]

    def _in_turn(self, lane: Lane, case: Case, control: str | Control | None, timeout: float) -> CaseRecord:
        """Such a case mostly waits for the compiler, so several run at once. One that outgrows its place runs alone."""
        turns = self._turns_of(lane)
        record: CaseRecord | None = None
        if turns.places > 1:
            with turns.taking(1):
                record = lane.ask("run_within", PLACE_BYTES, case, control, timeout=timeout)
        if record is None:
            with turns.taking(turns.places):
                record = lane.ask("run", case, control, timeout=timeout)
        return record

    def case(self, lane: Lane, case: Case) -> CaseRecord:
        gate = f"{case.kernel}/{case.gate}"
        if self._losses[case.kernel] >= MOST_HANGS_OF_A_KERNEL or self._losses[gate] >= MOST_CRASHES_AT_A_GATE:
            return CaseRecord(case.address, "not run here", reason="skipped: the kernel keeps losing its worker")
        try:
            record = self.attempt(lane, case)
        except UsageError as error:  # a fresh worker failed to load what an earlier one could
            record = CaseRecord(case.address, "error", reason=str(error))
        mark_known(record, self.known, self.environment.device)
        if record.outcome == "fail" and record.finding and case.kernel not in lane.loaded:
            self._losses[case.kernel if record.finding.kind == "timed out" else gate] += 1
        if record.outcome in ("fail", "error", "known"):
            record.command = self.settings.command("replay", case.address, "--original")
        return record

    def result(self, lane: Lane, case: Case) -> CaseRecord:
        """The real kernel's result on a case, which runs once however many jobs ask."""
        with self._claims.setdefault(case.address, threading.Lock()):
            if case.address not in self._results:
                self._results[case.address] = self.case(lane, case)
        return self._results[case.address]

    def in_order(self, cases: list[Case]) -> list[Case]:
        ordered = unlike_first(cases)
        if self._rehearsal and len(cases) <= SHORT_RUN:
            ordered.reverse()  # the rehearsal works from the other end
        return sorted(ordered, key=self.takes_turns)

    def go_ahead(self, cases: list[Case]) -> None:
        """Start the rehearsal, and set a worker for each place to the cases that take turns, so that no other waits."""
        if self._rehearsal:
            self._rehearsal.start(
                [case for case in cases if not case.chip and not self.selected[case.kernel].contract.needs_gpu]
            )
        heavy = [case for case in cases if self.takes_turns(case)]
        waiting = iter(heavy)

        def work_off(lane: Lane, place: int) -> None:
            for case in waiting if place < self._turns_of(lane).places else ():
                self.result(lane, case)

        self.pool.map(work_off, range(len(heavy)))

    def shrunk(self, lane: Lane, case: Case, finding: Finding) -> Shrunk | None:
        """Shrink a failure, and save its input in the report's folder. If that fails, the finding stands without."""

        def attempt(candidate: Case) -> Finding | None:
            return self.attempt(lane, candidate).finding

        def afresh(candidate: Case) -> Finding | None:
            lane.stop()
            return attempt(candidate)

        file = file_for(case.address)
        path = Path(self.settings.out, file)
        try:
            smallest = shrink(self.selected[case.kernel].planner, case, finding, attempt, self.settings.profile)
            small, found = confirmed(smallest, (case, finding), afresh)
            content, texts, script = lane.ask("export", small, case.address, found, str(path.resolve()))
        except (Broken, UsageError):
            return None
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
        if needs_earlier_calls(found):
            command = self.settings.command("--only", case.kernel)
        else:
            command = replay_command(case.address, self.settings.out)
        return Shrunk(small.sizes, texts, found, file, command, script)

    def control(self, lane: Lane, kernel: str, control: Control) -> ControlRecord:
        """Try a control on the cases of its gate that the real kernel passes, until one catches it."""
        outcomes = {}
        record = ControlRecord(control.name, control.gate, "", "missed")
        contract = self.selected[kernel].contract
        cases = [case for case in self.selected[kernel].cases if case.gate == control.gate]
        if self.emulated and contract.needs_gpu:
            return replace(record, outcome="not run here", reason="needs a GPU")
        try:
            record.diff = lane.ask("diff", kernel, control.name)
            if self.emulated and control.needs_gpu:
                return replace(record, outcome="not run here", reason="needs a GPU")
            for case in sorted(cases, key=lambda case: not fnmatchcase(case.name, control.first)):
                outcomes[case.address] = self.result(lane, case).outcome
                if outcomes[case.address] != "pass":
                    continue
                result = self.attempt(lane, case, control.name)
                if result.finding and result.finding.kind in RED_KINDS:
                    return replace(record, outcome="red as planted", case=case.address, finding=result.finding)
                if result.outcome in ("fail", "error"):
                    reason = f"it broke down instead of giving a wrong result: {result.finding or result.reason}"
                    return replace(record, case=case.address, reason=reason)
        except UsageError as error:
            return replace(record, reason=str(error))
        except Broken as error:
            return replace(record, reason=str(error.finding))
        hinted = {outcomes[case.address] for case in cases if fnmatchcase(case.name, control.first)}
        if hinted == {"not run here"}:
            return replace(record, outcome="not run here", reason="the cases that should catch it did not run")
        if narrowed := contract.variants.keys() & contract.parameters.keys():
            reason = f"it stays green, and may need a value of `{min(narrowed)}` that is left out"
            return replace(record, outcome="not run here", reason=reason)
        if passed := sum(outcomes[case.address] == "pass" for case in cases):
            return replace(record, reason=f"it stays green on all {passed} cases of its gate that the kernel passes")
        return replace(record, reason="the real kernel passes no case of its gate, so nothing can prove it")
