"""The tests that `pytest --tf-contract` adds, over the same runner as the command line."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import pytest

from tf_contract.commands.check import require_writable
from tf_contract.commands.options import settings_from
from tf_contract.errors import UsageError
from tf_contract.planned import Case
from tf_contract.pool import start_fork_server
from tf_contract.project import read_project
from tf_contract.reports.gaps import SAMPLED
from tf_contract.reports.known import fail_fixed
from tf_contract.reports.record import GATES, CaseRecord, KernelRecord, Run
from tf_contract.reports.standing import case_standing
from tf_contract.reports.terminal import case_lines, printable
from tf_contract.reports.text import counted, one_line
from tf_contract.runner import Runner
from tf_contract.runs import judge
from tf_contract.selection import Selected, select
from tf_contract.spec import Control
from tf_contract.staffing import open_runner

SHOWN_FINDINGS = 5


class Check(pytest.Item):
    def __init__(self, *, check: Callable[[], None], **node: Any) -> None:
        super().__init__(**node)
        self.check = check

    def runtest(self) -> None:
        try:
            self.check()
        except UsageError as error:
            raise pytest.fail.Exception(f"tf-contract: {printable(str(error))}", pytrace=False) from None

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class Contracts(pytest.Collector):
    def __init__(self, *, options: dict[str, Any], **node: Any) -> None:
        super().__init__(**node)
        cores = len(os.sched_getaffinity(0))
        processes = getattr(self.config, "workerinput", {}).get("workercount")  # under pytest-xdist
        share = {"jobs": max(cores // processes, 1)} if processes else {}
        names = {"set": "assignments", "require-all": "require_all"}
        self.settings = settings_from(share | {names.get(name, name): value for name, value in options.items()})
        self._runner: Runner | UsageError | None = None
        self._results: dict[str, CaseRecord] = {}
        self.add_marker("tf_contract")

    def collect(self) -> list[Check]:
        try:
            require_writable(Path(self.settings.out))
            if not self.config.option.collectonly:
                start_fork_server()
            self._selection = select(self.settings)
            checks = [check for selected in self._selection for check in self._checks_of(selected)]
            known = read_project().known
        except UsageError as error:
            raise self.CollectError(f"tf-contract: {printable(str(error))}") from None
        return checks + ([self._check("known-findings-still-fail", "known", self._known_still_fail)] if known else [])

    def _checks_of(self, selected: Selected) -> Iterator[Check]:
        contract = selected.contract
        for gate in GATES:
            name, cases = f"{contract.name}/{gate}", [case for case in selected.cases if case.gate == gate]
            if cases:
                yield self._check(name, name, partial(self._gate_holds, cases))
                yield self._check(f"{name}/ran-in-full", name, partial(self._ran_in_full, cases))
            if selected.narrowed:
                continue
            if gate in contract.waive:
                yield self._check(name, name, partial(pytest.skip, f"waived: {one_line(contract.waive[gate])}"))
            elif not cases:
                yield self._check(name, name, partial(_fail, ["this gate has no case: give it one, or waive it"]))
            for control in (each for each in contract.controls if each.gate == gate):
                check = partial(self._control_is_red, contract.name, control)
                yield self._check(f"{name}/control: {one_line(control.name)}", name, check)
        if not (contract.controls or contract.outside or selected.narrowed):
            unproven = partial(pytest.skip, "unproven: no control shows that its checks can fail")
            yield self._check(f"{contract.name}/controls", contract.name, unproven)

    def _check(self, name: str, group: str, check: Callable[[], None]) -> Check:
        item = Check.from_parent(self, name=name, check=check)
        if self.config.pluginmanager.hasplugin("xdist"):
            item.add_marker(pytest.mark.xdist_group(group))
        return item

    @property
    def runner(self) -> Runner:
        """The workers start with the first test that needs them."""
        if self._runner is None:
            stack = ExitStack()
            self.config.add_cleanup(stack.close)
            try:
                self._runner = stack.enter_context(open_runner(self.settings, self._selection))
            except UsageError as error:
                self._runner = error
        if isinstance(self._runner, UsageError):
            raise self._runner
        return self._runner

    def _records(self, cases: list[Case]) -> list[CaseRecord]:
        if fresh := [case for case in cases if case.address not in self._results]:
            dict(self.runner.pool.map(self.runner.load, {case.kernel for case in fresh}))
            self.runner.go_ahead(fresh)
            self._results |= judge(self.runner, fresh)
        return [self._results[case.address] for case in cases]

    def _gate_holds(self, cases: list[Case]) -> None:
        records = self._records(cases)
        _fail_on_findings(records)
        if known := [record.reason for record in records if record.outcome == "known"]:
            pytest.xfail(f"known: {_tallied(known)}")
        if "pass" not in map(case_standing, records):
            self._ran_in_full(cases)

    def _ran_in_full(self, cases: list[Case]) -> None:
        left_out = [
            SAMPLED if case_standing(record) == "sampled" else record.reason
            for record in self._records(cases)
            if case_standing(record) in ("sampled", "not run", "error")
        ]
        if left_out:
            self._not_run(f"{len(left_out)} of {counted(len(cases), 'case')} not run here: {_tallied(left_out)}")

    def _control_is_red(self, kernel: str, control: Control) -> None:
        runner = self.runner
        ((_, record),) = runner.pool.map(lambda lane, name: runner.control(lane, name, control), [kernel])
        if record.outcome == "missed":
            _fail(
                [
                    f"MISSED: {printable(record.reason)}",
                    *(f"    {printable(line)}" for line in record.diff.splitlines()),
                ]
            )
        if record.outcome == "not run here":
            self._not_run(f"not run here: {one_line(record.reason)}")

    def _known_still_fail(self) -> None:
        runner = self.runner
        run = Run(runner.environment, "", "", self.settings.seed, self.settings.profile, known=list(runner.known))
        globs = [entry.case.lower() for entry in runner.known]
        for name, selected in runner.selected.items():
            named = [case for case in selected.cases if any(fnmatchcase(case.address.lower(), each) for each in globs)]
            copies = [replace(record) for record in self._records(named)]
            run.kernels.append(KernelRecord(name, [], "", narrowed=selected.narrowed, cases=copies))
        fail_fixed(run)
        records = [record for kernel in run.kernels for record in kernel.cases]
        _fail_on_findings([record for record in records if record.finding and record.finding.kind == "fixed"])
        if not any(record.outcome == "known" for record in records):
            pytest.skip("no known finding showed in the cases that ran")

    def _not_run(self, reason: str) -> NoReturn:
        if self.settings.require_all:
            _fail([f"{reason} (--tf-require-all)"])
        pytest.skip(reason)


def _fail(lines: Iterable[str]) -> NoReturn:
    pytest.fail("\n".join(lines), pytrace=False)


def _fail_on_findings(records: list[CaseRecord]) -> None:
    if bad := sorted((each for each in records if each.outcome in ("fail", "error")), key=lambda each: not each.shrunk):
        lines = [line for record in bad[:SHOWN_FINDINGS] for line in case_lines(record)]
        _fail([*lines, f"{len(bad)} of {counted(len(records), 'case')} failed or could not be judged"])


def _tallied(reasons: list[str]) -> str:
    return "; ".join(f"{one_line(reason)} ({count})" for reason, count in Counter(reasons).most_common())
