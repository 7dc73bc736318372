"""What a run did not check."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tf_contract.reports.record import Run
from tf_contract.reports.standing import case_standing
from tf_contract.reports.tables import Row
from tf_contract.reports.text import counted
from tf_contract.reports.verdict import unproven

PARTIAL = "the run was interrupted, so it can fail a kernel but not pass one"
SAMPLED = "only the accesses of some programs were checked, and no values"


class Gap(NamedTuple):
    word: str
    subject: str
    reason: str


def kernel_gaps(row: Row) -> Iterator[Gap]:
    kernel = row.kernel
    for gate, cell in row.gates.items():
        if cell.standing == "unjudged":
            yield Gap(cell.standing, f"{kernel.name}/{gate}", "no case of this gate ran, or one could not be judged")
        elif cell.standing == "waived":
            yield Gap(cell.standing, f"{kernel.name}/{gate}", kernel.waived[gate])
    if kernel.narrowed:
        yield Gap("narrowed", kernel.name, "only some of its cases and controls were selected")
    if unproven(kernel):
        yield Gap("unproven", kernel.name, "no control shows that its checks can fail")


def gaps(run: Run, rows: list[Row]) -> list[Gap]:
    found = [Gap("partial", "the run", PARTIAL)] if run.partial else []
    if not run.kernels:
        found.append(Gap("unjudged", "the run", "it holds no kernel"))
    cases = [case for kernel in run.kernels for case in kernel.cases]
    controls = [control for kernel in run.kernels for control in kernel.controls]
    for noun, records in (("case", cases), ("control", controls)):
        reasons = Counter(record.reason for record in records if record.outcome == "not run here")
        found += [Gap("not run", counted(count, noun), reason) for reason, count in reasons.most_common()]
    if sampled := sum(case_standing(case) == "sampled" for case in cases):
        found.append(Gap("sampled", counted(sampled, "case"), SAMPLED))
    found += [gap for row in rows for gap in kernel_gaps(row)]
    # One line for each word and reason, however many kernels share it.
    subjects: dict[tuple[str, str], list[str]] = {}
    for gap in found:
        subjects.setdefault((gap.word, gap.reason), []).append(gap.subject)
    merged = [Gap(word, ", ".join(names), reason) for (word, reason), names in subjects.items()]
    return sorted(merged, key=lambda gap: gap.word not in ("partial", "unjudged", "narrowed", "unproven"))
