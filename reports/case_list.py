"""Every case of a run, compressed for the page's script to search and show."""

import base64
import gzip
import json

from tf_contract.reports.facts import case_facts
from tf_contract.reports.groups import Group
from tf_contract.reports.record import CaseRecord, KernelRecord, Run
from tf_contract.reports.standing import case_standing
from tf_contract.reports.text import clipped, percent, visible

LONGEST_NOTE = 200
CASES_IN_A_PIECE = 200


def _compressed(rows: list[list[object]]) -> str:
    text = json.dumps(rows, separators=(",", ":"), check_circular=False)
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=4, mtime=0)).decode()


def _row(kernel: KernelRecord, case: CaseRecord, group: int | None) -> list[object]:
    note = visible(clipped(case.finding.rule if case.finding else case.reason, LONGEST_NOTE))
    share = "" if case.share is None else percent(case.share)
    names = visible(case.address), visible(kernel.name), case.gate
    return [*names, case_standing(case), group, note, share, round(case.seconds * 1000)]


def packed_cases(run: Run, groups: list[Group], room: int) -> str:
    """Pieces of gzipped JSON in base64: a row for every case, then the cases' facts, as far as `room` bytes go."""
    numbers = {id(case): number for number, group in enumerate(groups) for case in group.cases}
    cases = [case for kernel in run.kernels for case in kernel.cases]
    rows = [_row(kernel, case, numbers.get(id(case))) for kernel in run.kernels for case in kernel.cases]
    # Every group's first case comes before any group's second, and cases without a finding come last.
    ranks = {id(case): rank for group in groups for rank, case in enumerate(group.cases)}
    ranks |= {id(case): -1 for case in cases if case.shrunk}
    order = sorted(range(len(cases)), key=lambda index: ranks.get(id(cases[index]), len(cases)))
    packed = _compressed(rows)
    for start in range(0, len(order), CASES_IN_A_PIECE):
        piece = _compressed([[index, case_facts(cases[index])] for index in order[start : start + CASES_IN_A_PIECE]])
        if len(packed) + len(piece) >= room:
            break
        packed += f" {piece}"
    return packed
