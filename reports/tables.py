"""The figures of a run: the kernel-by-gate matrix, and the share of each bound used."""

from collections import Counter
from dataclasses import dataclass

import pandas as pd

from tf_contract.reports.record import GATES, KernelRecord, Run
from tf_contract.reports.standing import STANDINGS, case_standing, gate_standing
from tf_contract.reports.verdict import unproven


@dataclass(frozen=True)
class Cell:
    standing: str
    counts: dict[str, int]  # worst first, without zeros

    @property
    def headline(self) -> str:
        return f"{self.counts[self.standing]:,} {self.standing}" if self.standing in self.counts else self.standing

    @property
    def others(self) -> dict[str, int]:
        return {word: count for word, count in self.counts.items() if word != self.standing}


@dataclass(frozen=True)
class Row:
    kernel: KernelRecord
    gates: dict[str, Cell]
    controls: Cell


@dataclass(frozen=True)
class Bound:
    cases: int
    median: float
    worst: float
    address: str  # of the worst


def _table(kernel: KernelRecord) -> pd.DataFrame:
    """A row for each case, at the case's own index. Users' text stays out: Arrow's strings refuse lone surrogates."""
    rows = [(case.gate, case_standing(case), case.share) for case in kernel.cases]
    return pd.DataFrame(rows, columns=["gate", "standing", "share"]).astype({"share": float})


def _controls(run: Run, kernel: KernelRecord) -> Cell:
    outcomes = Counter(control.outcome for control in kernel.controls)
    counts = {"missed": outcomes["missed"], "not run": outcomes["not run here"], "caught": outcomes["red as planted"]}
    if counts["missed"]:
        standing = "missed"
    elif run.partial:
        standing = "partial"
    elif kernel.controls:
        standing = "caught" if counts["caught"] else "not run"
    else:
        standing = "unproven" if unproven(kernel) else "left out"
    return Cell(standing, {word: count for word, count in counts.items() if count})


def _row(run: Run, kernel: KernelRecord) -> Row:
    sizes = _table(kernel).groupby(["gate", "standing"]).size().to_dict()
    counts = {gate: {word: sizes[gate, word] for word in STANDINGS if (gate, word) in sizes} for gate in GATES}
    cells = {gate: Cell(gate_standing(run, kernel, gate), counts[gate]) for gate in GATES}
    return Row(kernel, cells, _controls(run, kernel))


def matrix(run: Run) -> list[Row]:
    return [_row(run, kernel) for kernel in run.kernels]


def totals(rows: list[Row]) -> dict[str, int]:
    cells = [cell for row in rows for cell in row.gates.values()]
    return {word: count for word in STANDINGS if (count := sum(cell.counts.get(word, 0) for cell in cells))}


def bound_used(kernel: KernelRecord) -> Bound | None:
    """Over passing cases only: a failure lies beyond its bound, and says nothing of how tight it is."""
    cases = _table(kernel)
    shares = cases.loc[cases["standing"] == "pass", "share"].dropna()
    if shares.empty:
        return None
    worst = kernel.cases[shares.index[int(shares.argmax())]]
    return Bound(len(shares), float(shares.median()), float(shares.max()), worst.address)
