"""A run as plain lines: findings, a row for each kernel, and the SUMMARY line last."""

import re
from collections import Counter
from collections.abc import Iterator

from tf_contract.reports.record import GATES, CaseRecord, KernelRecord, Run
from tf_contract.reports.verdict import gate_state, verdict

SHOWN_AT_A_GATE = 2


def printable(text: str) -> str:
    """Users' text must not steer the terminal, or start a line that looks like the summary."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda char: repr(char[0])[1:-1], text).replace("\n", "\n      ")


def case_lines(case: CaseRecord) -> Iterator[str]:
    yield f"{case.outcome.upper()} {case.address}"
    yield from (f"    {printable(str(text))}" for text in (case.finding, case.reason) if text)
    if case.command:
        yield f"    repeat: {case.command}"


def _findings(kernel: KernelRecord) -> Iterator[str]:
    for gate in GATES:
        for outcome in ("fail", "error", "known"):
            cases = [case for case in kernel.cases if case.gate == gate and case.outcome == outcome]
            for case in cases[:SHOWN_AT_A_GATE]:
                yield from case_lines(case)
            if len(cases) > SHOWN_AT_A_GATE:
                yield f"    and {len(cases) - SHOWN_AT_A_GATE} more at {kernel.name}/{gate}, in the report"
    for control in kernel.controls:
        if control.outcome == "missed":
            yield f"MISSED {kernel.name}/{control.gate}: {printable(control.name)}"
            yield f"    {printable(control.reason)}"


def _cell(kernel: KernelRecord, gate: str) -> str:
    outcomes = Counter(case.outcome for case in kernel.cases if case.gate == gate)
    state = gate_state(kernel, gate)
    if state == "fail":
        return f"FAIL {outcomes['fail']}/{outcomes['fail'] + outcomes['pass'] + outcomes['known']}"
    return f"pass {outcomes['pass']}" if state == "pass" else "-" if kernel.narrowed and not outcomes else state


def _controls(kernel: KernelRecord) -> str:
    ran = [control.outcome for control in kernel.controls if control.outcome != "not run here"]
    return f"{ran.count('red as planted')}/{len(ran)} red" if ran else "-"


def lines(run: Run, report: str = "") -> Iterator[str]:
    for kernel in run.kernels:
        yield from _findings(kernel)
    table = [["kernel", *GATES, "controls"]]
    table += [[kernel.name, *(_cell(kernel, gate) for gate in GATES), _controls(kernel)] for kernel in run.kernels]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    if report:
        yield f"report: {report}"
    result = verdict(run)
    yield result.caveats
    yield result.summary
