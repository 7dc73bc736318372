"""Cutting a failing case down to a small one that breaks the same rule. Workers try each, so crashes shrink too."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from tf_contract.plan import Planner
from tf_contract.planned import Case, Window
from tf_contract.reports.record import Finding

MOST_ATTEMPTS = {"quick": 60, "nightly": 300}
MOST_SECONDS = {"quick": 6, "nightly": 60}
NEEDS_EARLIER_CALLS = "(this input passes in a fresh process, so the fault needs earlier calls, or chance)"


def shrink(
    planner: Planner, case: Case, finding: Finding, attempt: Callable[[Case], Finding | None], profile: str
) -> tuple[Case, Finding]:
    """The smallest case found, and its finding. Values are only ever cut away, so they stay within the contract."""
    if case.procedure == "refuse":  # it depends on the exact sizes, and on no value
        return case, finding
    deadline = time.monotonic() + MOST_SECONDS[profile]
    tried: set[str] = set()
    best, whole = case, replace(case, window=Window(case, dict.fromkeys(case.sizes, 0)))
    candidates = _smaller(planner, whole, finding)
    while candidate := next(candidates, None):
        assert candidate.window
        key = repr((candidate.sizes, candidate.window.starts, candidate.layouts))
        if key in tried:
            continue
        if len(tried) >= MOST_ATTEMPTS[profile] or time.monotonic() > deadline:
            break
        tried.add(key)
        found = attempt(candidate)
        if found and (found.kind, found.rule) == (finding.kind, finding.rule):
            best, finding = candidate, found
            candidates = _smaller(planner, best, finding)
    return best, finding


def confirmed(
    smallest: tuple[Case, Finding], original: tuple[Case, Finding], afresh: Callable[[Case], Finding | None]
) -> tuple[Case, Finding]:
    """A replay has no earlier calls, so give the first that fails without them, or else `smallest` with a note."""
    small, finding = smallest
    if finding.kind == "timed out" or afresh(small):  # confirming a hang would take another whole time limit
        return smallest
    if small is not original[0] and afresh(original[0]):
        return original
    return small, replace(finding, detail=f"{NEEDS_EARLIER_CALLS} {finding.detail}".strip())


def needs_earlier_calls(finding: Finding) -> bool:
    return NEEDS_EARLIER_CALLS in finding.detail


def _smaller(planner: Planner, case: Case, finding: Finding) -> Iterator[Case]:
    """Boldest cuts first."""
    shapes = planner.shapes
    least = {name: min(shapes.fit(name, 1), length) for name, length in case.sizes.items()}
    if least != case.sizes:
        yield _cut(planner, case, least, {})
    for name in sorted(case.sizes, key=case.sizes.__getitem__, reverse=True):
        # A wrong element's index is a good guess at where the cause lies.
        for index in {each for each in finding.element or () if each < case.sizes[name] and name not in case.periods}:
            if least[name] < case.sizes[name]:
                start = min(index // least[name] * least[name], case.sizes[name] - least[name])
                yield _cut(planner, case, {name: least[name]}, {name: start})
    for name in case.layouts:
        yield replace(case, layouts={other: layout for other, layout in case.layouts.items() if other != name})
    for name, length in sorted(case.sizes.items(), key=lambda item: -item[1]):
        below = 1 << max(length - 2, 0).bit_length() >> 1  # thresholds mostly lie just past a power of two
        lengths = sorted(
            {shapes.fit(name, each) for each in (1, 4, length // 8, -(-length // 2), below + 1, length * 3 // 4)}
        )
        for shorter in lengths + [shapes.fit(name, length - 1)] * (length <= 8):
            for start in (0, length - shorter) if shorter < length else ():
                if start == 0 or name not in case.periods:
                    yield _cut(planner, case, {name: shorter}, {name: start})


def _cut(planner: Planner, case: Case, lengths: dict[str, int], starts: dict[str, int]) -> Case:
    assert case.window
    sizes = case.sizes | lengths
    periods = {name: period for name, period in case.periods.items() if sizes[name] > period}
    moved = {name: start + starts.get(name, 0) for name, start in case.window.starts.items()}
    sized = planner.case(case.gate, "", sizes, case.variant)
    # The emulator ran the larger case, so it can run this one, and in full if that is now affordable.
    emulation = "full" if "full" in (case.emulation, sized.emulation) else case.emulation
    heavy = sized.heavy or any(layout.startswith("far") for layout in case.layouts.values())
    window = Window(case.window.whole, moved)
    return replace(case, sizes=sizes, periods=periods, window=window, emulation=emulation, heavy=heavy, work=sized.work)
