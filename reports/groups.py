"""Cases that went wrong in the same way, gathered so that one broken rule does not bury the others."""

from collections import Counter
from dataclasses import dataclass, field

from tf_contract.reports.record import CaseRecord, ControlRecord, KernelRecord, Run

_WORST_FIRST = ("fail", "error", "known")


@dataclass
class Group:
    kernel: KernelRecord
    outcome: str
    kind: str
    title: str
    cases: list[CaseRecord] = field(default_factory=list)

    @property
    def example(self) -> CaseRecord:
        return next((case for case in self.cases if case.shrunk), self.cases[0])

    @property
    def gates(self) -> Counter[str]:
        return Counter(case.gate for case in self.cases)


def _cause(case: CaseRecord) -> tuple[str, str]:
    if case.finding and not (case.outcome == "known" and case.reason):
        return case.finding.kind, case.finding.rule
    return "", case.reason.strip().partition("\n")[0] or "no reason was recorded"


def groups(run: Run) -> list[Group]:
    """Each kernel's largest group comes before any kernel's second, so a list cut short still names them all."""
    ranked = []
    for kernel in run.kernels:
        for severity, outcome in enumerate(_WORST_FIRST):
            causes: dict[tuple[str, str], list[CaseRecord]] = {}
            for case in kernel.cases:
                if case.outcome == outcome:
                    causes.setdefault(_cause(case), []).append(case)
            for rank, (cause, cases) in enumerate(sorted(causes.items(), key=lambda item: -len(item[1]))):
                ranked.append(((severity, rank), Group(kernel, outcome, *cause, cases)))
    return [group for _, group in sorted(ranked, key=lambda item: item[0])]


def missed_controls(run: Run) -> list[tuple[KernelRecord, ControlRecord]]:
    return [(kernel, control) for kernel in run.kernels for control in kernel.controls if control.outcome == "missed"]
