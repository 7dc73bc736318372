"""Every case of a run, compressed for the page's script to search and show."""

import base64
import gzip
import json

from tf_contract.reports.facts import Fact, case_facts
from tf_contract.reports.groups import Group
from tf_contract.reports.record import Run
from tf_contract.reports.standing import case_standing
from tf_contract.reports.text import clipped, percent, visible

LONGEST_NOTE = 200
_LEFT_OUT: list[Fact] = [("text", "Details", "Left out to keep this page small. They are in results.json.")]


def _compressed(rows: list[list[object]]) -> str:
    return base64.b64encode(gzip.compress(json.dumps(rows, separators=(",", ":")).encode(), 4, mtime=0)).decode()


def packed_cases(run: Run, groups: list[Group], room: int) -> str:
    """Base64 of gzip of JSON rows. Every case is listed; past `room` bytes, the last of each group lose details."""
    places = {
        id(case): (number, 0 if case is group.example else rank + 1)
        for number, group in enumerate(groups)
        for rank, case in enumerate(group.cases)
    }
    rows: list[list[object]] = []
    ranks = []
    for kernel in run.kernels:
        for case in kernel.cases:
            group, rank = places.get(id(case), (None, 0))
            if group is not None:
                ranks.append((rank, group, len(rows)))
            note = visible(clipped(case.finding.rule if case.finding else case.reason, LONGEST_NOTE))
            share = "" if case.share is None else percent(case.share)
            names = visible(case.address), visible(kernel.name), case.gate, case_standing(case)
            rows.append([*names, group, note, share, round(case.seconds * 1000), case_facts(case)])
    detailed = [index for *_, index in sorted(ranks)]
    packed = _compressed(rows)
    while len(packed) > room and detailed:
        # Aim below the room, since what a row takes without its details does not shrink.
        kept = int(len(detailed) * 0.75 * max(room, 0) / len(packed))
        for index in detailed[kept:]:
            rows[index][-1] = _LEFT_OUT
        detailed, packed = detailed[:kept], _compressed(rows)
    return packed
