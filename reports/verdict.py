"""What a record adds up to: each gate's and kernel's state, the SUMMARY line and the exit status."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from tf_contract.reports.record import GATES, KernelRecord, Run

State = Literal["pass", "fail", "known", "waived", "unjudged"]


def gate_state(kernel: KernelRecord, gate: str) -> State:
    if gate in kernel.waived:
        return "waived"
    outcomes = {case.outcome for case in kernel.cases if case.gate == gate}
    if "fail" in outcomes:
        return "fail"
    if "error" in outcomes or not outcomes & {"pass", "known"}:
        return "unjudged"
    return "known" if "known" in outcomes else "pass"


def kernel_state(kernel: KernelRecord) -> State:
    """Over gates 1 to 4. Findings of gate 5 are counted apart, as limit problems."""
    states = {gate_state(kernel, gate) for gate in GATES[:4]}
    if "fail" in states:
        return "fail"
    if "unjudged" in states or kernel.narrowed:
        return "unjudged"
    return "known" if "known" in states else "pass"


def unproven(kernel: KernelRecord) -> bool:
    """No control shows that this contract's checks can fail."""
    return not (kernel.controls or kernel.outside or kernel.narrowed)


@dataclass(frozen=True)
class Verdict:
    status: int
    headline: str
    caveats: str  # the line before the summary
    summary: str


def verdict(run: Run) -> Verdict:
    cases = [case for kernel in run.kernels for case in kernel.cases]
    outcomes = Counter(case.outcome for case in cases)
    controls = Counter(control.outcome for kernel in run.kernels for control in kernel.controls)
    # An interrupted run leaves cases out, so it can fail a kernel but never pass one.
    states = Counter(state for state in map(kernel_state, run.kernels) if state == "fail" or not run.partial)
    limit_problems = sum(case.outcome == "fail" and case.gate == "limits" for case in cases)
    summary = (
        f"SUMMARY {len(run.kernels)} kernels: {states['pass']} pass gates 1-4, {states['fail']} fail, "
        f"{outcomes['known']} known findings; {controls['red as planted'] + controls['missed']} controls: "
        f"{controls['red as planted']} red as planted, {controls['missed']} missed; {limit_problems} limit problems"
    )

    sampled = sum(case.sampled and case.outcome == "pass" for case in cases)
    unjudged = [kernel.name for kernel in run.kernels if lacks_a_judgement(kernel) and not run.shard]
    caveats = [f"not run here: {outcomes['not run here']} of {len(cases)} cases, {controls['not run here']} controls"]
    if sampled:
        caveats.append(f"{sampled} cases sampled (accesses only)")
    if outcomes["error"]:
        caveats.append(f"{outcomes['error']} cases could not be judged")
    if unjudged:
        caveats.append(f"unjudged: {', '.join(unjudged)}")
    if bare := [kernel.name for kernel in run.kernels if unproven(kernel)]:
        caveats.append(f"unproven (no controls): {', '.join(bare)}")
    if run.shard:
        caveats.append(f"shard {run.shard.index}/{run.shard.count}: only the merged shards can pass a kernel")
    if run.partial:
        caveats.append("interrupted: these results are partial")

    left_out = outcomes["not run here"] + controls["not run here"] + sampled
    if outcomes["fail"] or controls["missed"]:
        status, headline = 1, "Fail"
    elif run.partial or unjudged or outcomes["error"] or not run.kernels:
        status, headline = 2, "Could not judge"
    elif run.require_all and left_out:
        status, headline = 1, "Fail: not everything ran"
    else:
        status, headline = 0, "Pass"
    return Verdict(status, headline, "; ".join(caveats), summary)


def lacks_a_judgement(kernel: KernelRecord) -> bool:
    gates = {case.gate for case in kernel.cases} if kernel.narrowed else GATES
    return any(gate_state(kernel, gate) == "unjudged" for gate in gates)
