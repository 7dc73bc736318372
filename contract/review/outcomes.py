"""Comparing two runs of a kernel, case by case."""

from collections.abc import Iterable, Iterator

from tf_contract.reports.record import CaseRecord, KernelRecord
from tf_contract.reports.review_record import BoundShift, Difference

NOTABLE_SHIFT = 0.01  # of the allowed error


def by_address(kernel: KernelRecord | None) -> dict[str, CaseRecord]:
    return {case.address: case for case in kernel.cases} if kernel else {}


def no_worse(before: CaseRecord | None, after: CaseRecord) -> bool:
    """An old failure excuses only itself: the same rule, broken in no more places."""
    if not before or not before.finding or not after.finding:
        return False
    old, new = before.finding, after.finding
    return (old.kind, old.rule) == (new.kind, new.rule) and new.wrong <= old.wrong


def _grouped(kernel: str, cases: Iterable[CaseRecord]) -> Iterator[Difference]:
    groups: dict[str, list[CaseRecord]] = {}
    for case in cases:
        groups.setdefault(case.finding.rule if case.finding else case.reason, []).append(case)
    for title, group in sorted(groups.items(), key=lambda item: -len(item[1])):
        yield Difference(kernel, title, len(group), next((case for case in group if case.shrunk), group[0]))


def failures(before: KernelRecord | None, after: KernelRecord, *, new: bool) -> Iterator[Difference]:
    old = by_address(before)
    failed = [case for case in after.cases if case.outcome == "fail"]

    def is_old(case: CaseRecord) -> bool:
        return no_worse(old.get(case.address), case) and old[case.address].outcome == "fail"

    yield from _grouped(after.name, (case for case in failed if is_old(case) != new))
    missed = {each.name for each in (before.controls if before else ()) if each.outcome == "missed"}
    for control in after.controls:
        if control.outcome == "missed" and (control.name in missed) != new:
            yield Difference(after.name, f"missed control: {control.name}", 1, control=control)


def fixes(before: KernelRecord, after: KernelRecord, held_to_base: KernelRecord) -> Iterator[Difference]:
    """A case that passes only under the head's own contract is not fixed."""
    judges = by_address(after), by_address(held_to_base)
    failed = (case for case in before.cases if case.outcome in ("fail", "known"))
    failed = (case for case in failed if case.finding and case.finding.kind != "fixed")
    passes = [{at for at, case in each.items() if _kept_its_rules(case)} for each in judges]
    yield from _grouped(after.name, (case for case in failed if case.address in passes[0] & passes[1]))
    red = {control.name for control in after.controls if control.outcome == "red as planted"}
    for control in before.controls:
        if control.outcome == "missed" and control.name in red:
            yield Difference(after.name, f"missed control: {control.name}", 1, control=control)


def _kept_its_rules(case: CaseRecord) -> bool:
    return case.outcome == "pass" or bool(case.finding and case.finding.kind == "fixed")


def passed_on_both(before: KernelRecord, after: KernelRecord) -> Iterator[tuple[CaseRecord, CaseRecord]]:
    old = by_address(before)
    for case in after.cases:
        earlier = old.get(case.address)
        if earlier and earlier.outcome == case.outcome == "pass" and earlier.inputs_hash == case.inputs_hash:
            yield earlier, case


def bounds_used_more(before: KernelRecord, after: KernelRecord) -> Iterator[BoundShift]:
    """The case whose share of the allowed error rose most."""
    shares = [(new.address, old.share or 0.0, new.share or 0.0) for old, new in passed_on_both(before, after)]
    if risen := [each for each in shares if each[2] > each[1] + NOTABLE_SHIFT]:
        yield BoundShift(after.name, len(risen), *max(risen, key=lambda each: each[2] - each[1]))
