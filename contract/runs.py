"""A whole run: every control and every selected case, then the shrinking of failures."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import UTC, datetime

from tf_contract.naming import kernel_of_impl
from tf_contract.ordering import scattered
from tf_contract.planned import Case
from tf_contract.pool import Lane
from tf_contract.progress import Progress
from tf_contract.reports.known import fail_fixed
from tf_contract.reports.record import CaseRecord, KernelRecord, Run, Shrunk
from tf_contract.runner import Runner
from tf_contract.settings import Settings
from tf_contract.sharding import describe_shard, share_of
from tf_contract.spec import Control
from tf_contract.staffing import open_runner
from tf_contract.targets import target_name

SHRUNK_RULES_AT_A_GATE = 2


def run(settings: Settings, command: str, progress: Progress) -> Run:
    """Ctrl-C ends the run early, and gives what was finished, marked as partial."""
    clock = time.perf_counter()
    with open_runner(settings, rehearsed=True) as runner:
        record = _blank_record(runner, command)
        try:
            _fill_in(record, runner, progress)
        except KeyboardInterrupt:
            record.partial = True
    for kernel in record.kernels:
        selected = runner.selected[kernel.name]
        cases, controls = {each.address: each for each in kernel.cases}, {each.name: each for each in kernel.controls}
        kernel.cases = [cases[each.address] for each in selected.cases if each.address in cases]
        kernel.controls = [controls[each.name] for each in selected.contract.controls if each.name in controls]
    fail_fixed(record)
    record.seconds = round(time.perf_counter() - clock, 2)
    return record


def replay_case(settings: Settings, saved: Case | None = None) -> Run:
    """Run the one selected case, or else a saved one of the selected kernel."""
    (wanted,) = settings.only
    impls = tuple(text for text in settings.impls if kernel_of_impl(text) == wanted.partition("/")[0].lower())
    files = settings.tensor_files if "/weight-" in wanted else ()
    with open_runner(replace(settings, jobs=1, impls=impls, tensor_files=files)) as runner:
        record = _blank_record(runner, settings.command("replay"))
        for kernel in record.kernels:
            results = runner.pool.map(runner.case, [saved] if saved else runner.selected[kernel.name].cases)
            kernel.cases, kernel.narrowed = [replace(result, command="") for _, result in results], True
    return record


def _blank_record(runner: Runner, command: str) -> Run:
    settings, started = runner.settings, datetime.now(UTC).isoformat(timespec="seconds")
    record = Run(
        runner.environment, command, started, settings.seed, settings.profile, settings.require_all, settings.options
    )
    record.known = list(runner.known)
    sources = dict(runner.pool.map(runner.load, runner.selected))
    for name, selected in runner.selected.items():
        contract = selected.contract
        about = (list(contract.families), target_name(contract), sources[name], dict(contract.parameters))
        record.kernels.append(KernelRecord(name, *about, dict(contract.waive), contract.outside, selected.narrowed))
    return record


def _fill_in(record: Run, runner: Runner, progress: Progress) -> None:
    kernels = {kernel.name: kernel for kernel in record.kernels}
    whole = [each.contract for each in runner.selected.values() if not each.narrowed]
    controls = [(contract.name, control) for contract in whole for control in contract.controls]
    cases = [case for each in runner.selected.values() for case in each.cases]
    cases.sort(key=lambda case: (case.kernel, case.procedure, case.heavy, case.work))
    if shard := runner.settings.shard:
        record.shard = describe_shard(shard, record.kernels, cases, controls)
        cases, controls = share_of(cases, shard), share_of(controls, shard)
        for kernel in record.kernels:
            kernel.narrowed = True

    def finished(case: Case, result: CaseRecord) -> None:
        kernels[case.kernel].cases.append(result)
        progress.advance()

    def try_control(lane: Lane, job: tuple[str, Control]) -> None:
        kernels[job[0]].controls.append(runner.control(lane, *job))
        progress.advance()

    with progress.running(runner.environment, len(cases), len(controls)):
        # The longest jobs go first, and the cases fill the time around them.
        runner.go_ahead(cases)
        tried = runner.pool.map(try_control, sorted(controls, key=lambda job: scattered(job[1].name)))
        judge(runner, cases, finished)
        list(tried)


def judge(
    runner: Runner, cases: list[Case], finished: Callable[[Case, CaseRecord], None] = lambda case, result: None
) -> dict[str, CaseRecord]:
    """Run cases, and shrink the most telling failures. Gives the results by address."""
    cases = runner.in_order(cases)
    results: dict[str, CaseRecord] = {}

    def shrunk(lane: Lane, case: Case) -> Shrunk | None:
        finding = results[case.address].finding
        assert finding
        return runner.shrunk(lane, case, finding)

    for case, result in runner.pool.map(runner.result, cases):
        results[case.address] = result
        finished(case, result)
    for case, small in runner.pool.map(shrunk, _worth_shrinking(cases, results)):
        results[case.address].shrunk = small
    return results


def _worth_shrinking(cases: Iterable[Case], results: dict[str, CaseRecord]) -> list[Case]:
    """At each gate, the smallest planned failure of each rule. The others mostly have the same cause."""
    chosen: dict[tuple[str, str], dict[str, Case]] = {}
    for case in sorted(cases, key=lambda case: (case.heavy, case.label.startswith("search"), case.work)):
        result = results[case.address]
        if result.outcome == "fail" and result.finding and not case.chip:
            by_rule = chosen.setdefault((case.kernel, case.gate), {})
            if len(by_rule) < SHRUNK_RULES_AT_A_GATE:
                by_rule.setdefault(result.finding.rule, case)
    return [case for by_rule in chosen.values() for case in by_rule.values()]
