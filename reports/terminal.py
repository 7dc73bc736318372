"""A run as plain lines: findings, a row for each kernel, and the SUMMARY line last."""

import os
import re
from collections import Counter
from collections.abc import Iterator

from tf_contract.reports.annotations import annotations
from tf_contract.reports.record import GATES, CaseRecord, KernelRecord, Run
from tf_contract.reports.standing import case_standing, gate_standing
from tf_contract.reports.text import visible
from tf_contract.reports.verdict import unproven, verdict

SHOWN_AT_A_GATE = 2


def printable(text: str) -> str:
    """Users' text must not steer the terminal or a CI runner, or start a line that looks like the summary."""
    # GitHub's runner obeys `::command` at the start of a line, even indented, and `##[command]` anywhere.
    defused = re.sub(r"(?m)^([ \t]*)::", r"\1\\x3a:", visible(text)).replace("##[", "##\\x5b")
    return defused.replace("\n", "\n      ")


def case_lines(case: CaseRecord) -> Iterator[str]:
    yield f"{case.outcome.upper()} {printable(case.address)}"
    yield from (f"    {printable(str(text))}" for text in (case.finding, case.reason) if text)
    if case.command:
        yield f"    repeat: {printable(case.command)}"
    if case.shrunk:
        sizes = ", ".join(f"{name}={size}" for name, size in case.shrunk.sizes.items())
        yield f"    shrunk to {printable(f'{sizes}: {case.shrunk.finding}')}"
        yield f"    replay: {printable(case.shrunk.command)}"


def _findings(kernel: KernelRecord) -> Iterator[str]:
    name = printable(kernel.name)
    for gate in GATES:
        for outcome in ("fail", "error", "known"):
            cases = [case for case in kernel.cases if case.gate == gate and case.outcome == outcome]
            for case in sorted(cases, key=lambda case: not case.shrunk)[:SHOWN_AT_A_GATE]:
                yield from case_lines(case)
            if len(cases) > SHOWN_AT_A_GATE:
                yield f"    and {len(cases) - SHOWN_AT_A_GATE} more at {name}/{gate}, in the report"
    for control in kernel.controls:
        if control.outcome == "missed":
            yield f"MISSED {name}/{control.gate}: {printable(control.name)}"
            yield f"    {printable(control.reason)}"


def _cell(run: Run, kernel: KernelRecord, gate: str) -> str:
    counts = Counter(case_standing(case) for case in kernel.cases if case.gate == gate)
    standing = gate_standing(run, kernel, gate)
    if standing == "fail":
        return f"FAIL {counts['fail']}/{counts['fail'] + counts['pass'] + counts['known']}"
    if standing in ("pass", "narrowed"):
        return f"pass {counts['pass']}"
    return "-" if standing == "not selected" else standing


def _controls(kernel: KernelRecord) -> str:
    ran = [control.outcome for control in kernel.controls if control.outcome != "not run here"]
    if ran:
        return f"{ran.count('red as planted')}/{len(ran)} red"
    return "not run" if kernel.controls else "unproven" if unproven(kernel) else "-"


def _row(run: Run, kernel: KernelRecord) -> list[str]:
    name = printable(kernel.name) + (" (narrowed)" if kernel.narrowed else "")
    return [name, *(_cell(run, kernel, gate) for gate in GATES), _controls(kernel)]


def lines(run: Run, report: str = "") -> Iterator[str]:
    for kernel in run.kernels:
        yield from _findings(kernel)
    if os.environ.get("GITHUB_ACTIONS"):
        yield from annotations(run)
    table = [["kernel", *GATES, "controls"], *(_row(run, kernel) for kernel in run.kernels)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    if report:
        yield f"report: {printable(report)}"
    result = verdict(run)
    yield printable(result.caveats)
    yield result.summary
