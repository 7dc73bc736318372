"""The word that reports use for a case or a gate. Only what was wholly checked is called `pass`."""

from tf_contract.reports.record import CaseRecord, KernelRecord, Run
from tf_contract.reports.verdict import gate_state

# Worst first.
STANDINGS = ("fail", "error", "known", "not run", "sampled", "pass")


def case_standing(case: CaseRecord) -> str:
    if case.outcome == "pass" and case.sampled:
        return "sampled"
    return "not run" if case.outcome == "not run here" else case.outcome


def gate_standing(run: Run, kernel: KernelRecord, gate: str) -> str:
    state = gate_state(kernel, gate)
    standings = (case_standing(case) for case in kernel.cases if case.gate == gate)
    if state == "unjudged" and kernel.narrowed and not any(standings):
        return "not selected"
    if state != "pass":
        return state
    if run.partial:
        return "partial"
    if "pass" not in standings:
        return "sampled"
    return "narrowed" if kernel.narrowed else "pass"
