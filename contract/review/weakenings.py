"""The ways in which the head checks less than the base. Each has a name, by which a reviewer accepts it."""

from collections.abc import Iterator

from tf_contract.reports.record import GATES, CaseRecord, KernelRecord, KnownFinding
from tf_contract.reports.review_record import Weakening
from tf_contract.reports.text import counted, percent
from tf_contract.review.outcomes import by_address, no_worse, passed_on_both
from tf_contract.spec import slug

LOOSER = 0.99  # the same result uses less than this much of the share that it used before


def new_known_findings(before: tuple[KnownFinding, ...], after: tuple[KnownFinding, ...]) -> Iterator[Weakening]:
    old = {(entry.case, entry.rule, entry.device) for entry in before}
    for entry in after:
        if not old & {(entry.case, entry.rule, entry.device), (entry.case, entry.rule, "")}:
            yield Weakening(f"known:{entry.case}", f"a new known finding excuses {entry.rule!r}: {entry.reason}")


def dropped_chips(name: str, before: tuple[str, ...], after: tuple[str, ...]) -> Iterator[Weakening]:
    if dropped := [chip for chip in before if chip not in after]:
        yield Weakening(f"chips:{name}", f"the nightly run no longer checks that it fits {', '.join(dropped)}")


def of_new_kernel(kernel: KernelRecord) -> Iterator[Weakening]:
    if not kernel.controls:
        yield Weakening(f"no-controls:{kernel.name}", "no control shows that the new contract's checks can fail")
    yield from _waivers({}, kernel)


def _waivers(before: dict[str, str], after: KernelRecord) -> Iterator[Weakening]:
    for gate in GATES:
        if gate in after.waived and gate not in before:
            yield Weakening(f"waiver:{after.name}/{gate}", f"the gate is now waived: {after.waived[gate]}")


def of_contract(before: KernelRecord, after: KernelRecord, reworded: set[str]) -> Iterator[Weakening]:
    """`reworded` holds the addresses of cases that now ask for something else, such as a refusal."""
    yield from _waivers(before.waived, after)
    for name, old in before.parameters.items():
        new = after.parameters.get(name)
        # Only the contract's author knows which way a parameter of its own is stricter.
        if new != old and not (name == "graph_safe" and new is True):
            change = "was removed" if new is None else f"went from {old} to {new}"
            yield Weakening(f"parameter:{after.name}.{name}", f"the parameter {change}, which may be looser")
    controls = {(control.gate, control.name): control for control in after.controls}
    for control in before.controls:
        now = controls.get((control.gate, control.name))
        if now is None or (now.outcome == "not run here" and control.outcome != "not run here"):
            what = f"no longer runs here: {now.reason}" if now else "was removed"
            yield Weakening(
                f"control:{after.name}/{slug(control.name)}", f"a control of {control.gate} {what}", control.diff
            )
    cases = by_address(after)
    for gate in (gate for gate in GATES if gate not in after.waived):
        losses = {
            case.address: _loss(case, cases.get(case.address), reworded) for case in before.cases if case.gate == gate
        }
        if lost := [f"{address}: {loss}" for address, loss in losses.items() if loss]:
            yield Weakening(
                f"cases:{after.name}/{gate}", f"{counted(len(lost), 'case')} of the base lost", "\n".join(lost)
            )


def _loss(before: CaseRecord, after: CaseRecord | None, reworded: set[str]) -> str:
    if after is None:  # searched cases are drawn anew whenever sizes or variants change
        return "" if "/search-" in before.address else "removed"
    if before.address in reworded:
        return "asks for something else"
    if before.outcome == "not run here" or after.reason.startswith("skipped"):
        return ""
    if after.outcome == "not run here" or (after.sampled and not before.sampled):
        return "no longer runs in full here"
    return "has other inputs" if after.inputs_hash and before.inputs_hash not in ("", after.inputs_hash) else ""


def under_base_contract(before: KernelRecord, after: KernelRecord, held: KernelRecord) -> Iterator[Weakening]:
    """`held` is the head's kernel under the base's contract."""
    old, new = by_address(before), by_address(after)
    failing = {address for address, case in new.items() if case.outcome in ("fail", "known", "error")}
    hidden = [
        case
        for case in held.cases
        if case.outcome in ("fail", "known", "error")
        and case.address not in failing
        and not (case.finding and case.finding.kind == "fixed")
        and not (case.outcome == "error" and held is before)
        and not (case.address not in new and no_worse(old.get(case.address), case))
    ]
    if hidden:
        summary = f"the head's kernel fails {counted(len(hidden), 'case')} of the base's contract, and not of its own"
        evidence = "\n".join(f"{case.address}: {case.finding or case.reason}" for case in hidden)
        yield Weakening(f"contract:{after.name}", summary, evidence)
    looser = [
        f"{was.address}: "
        + (f"{percent(was.share)} of the bound, now {percent(now.share)}" if was.share else "exact, now not")
        for was, now in passed_on_both(held, after)
        if now.share is not None and (was.share is None or now.share < was.share * LOOSER)
    ]
    if looser:
        summary = f"the oracle allows more error than the base's on {counted(len(looser), 'case')}"
        yield Weakening(f"bound:{after.name}", summary, "\n".join(looser))
