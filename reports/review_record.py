"""The record of a review. `review.json` is this, without the two runs."""

from dataclasses import dataclass, field
from typing import Literal

from tf_contract.reports.record import CaseRecord, ControlRecord, Environment, Run
from tf_contract.reports.text import counted
from tf_contract.reports.verdict import verdict

Code = Literal["same", "other launches", "other code", "not compared", "new", "removed"]
NO_RUN = Run(Environment("cpu", "none: no kernel ran", "", {}, ""), "", "", 0, "quick")
_WORDS = {"other launches": "same code, other launches", "other code": "other code", "same": "same Triton code"}


@dataclass
class KernelChange:
    name: str
    code: Code  # what its compiled launches are, beside the base's
    reasons: list[str]  # for running it
    kernel_changed: bool = False
    checks_changed: bool = False
    renamed: str = ""  # the head's name for a removed kernel

    @property
    def runs(self) -> bool:
        return bool(self.reasons)

    @property
    def words(self) -> str:
        if self.code == "same" and not self.runs:
            return "same code, same launches"
        return "renamed" if self.renamed else _WORDS.get(self.code, self.code)

    @property
    def note(self) -> str:
        if self.runs:
            return f"run: {'; '.join(self.reasons)}"
        return f"now {self.renamed}" if self.renamed else "not run" if self.code == "removed" else "needs no rerun"


@dataclass
class Difference:
    """Cases that break one rule, or a missed control."""

    kernel: str
    title: str
    count: int
    example: CaseRecord | None = None
    control: ControlRecord | None = None


@dataclass
class BoundShift:
    kernel: str
    count: int
    address: str  # of the case whose share rose most
    before: float
    after: float


@dataclass
class Weakening:
    name: str
    summary: str
    evidence: str = ""
    accepted: bool = False


@dataclass
class Review:
    revision: str
    commit: str
    command: str
    seconds: float = 0.0
    kernels: list[KernelChange] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # by `--only`
    new_failures: list[Difference] = field(default_factory=list)
    old_failures: list[Difference] = field(default_factory=list)
    fixes: list[Difference] = field(default_factory=list)
    bounds: list[BoundShift] = field(default_factory=list)
    weakenings: list[Weakening] = field(default_factory=list)
    unjudged: list[str] = field(default_factory=list)
    unused_acceptances: list[str] = field(default_factory=list)
    base: Run | None = None
    head: Run | None = None

    def accept(self, names: list[str]) -> None:
        for weakening in self.weakenings:
            weakening.accepted = weakening.name in names
        self.unused_acceptances = [name for name in names if all(each.name != name for each in self.weakenings)]

    @property
    def unaccepted(self) -> list[Weakening]:
        return [weakening for weakening in self.weakenings if not weakening.accepted]

    @property
    def status(self) -> int:
        return 1 if self.new_failures or self.unaccepted else 2 if self.unjudged else 0

    @property
    def headline(self) -> str:
        passing = "Pass, with failures that the base has too" if self.old_failures else "Pass"
        return (passing, "Blocked", "Could not judge")[self.status]

    @property
    def tally(self) -> str:
        new, fixed = (sum(each.count for each in group) for group in (self.new_failures, self.fixes))
        accepted = len(self.weakenings) - len(self.unaccepted)
        ran = sum(each.runs for each in self.kernels)
        return (
            f"{counted(new, 'new failure')}, {fixed:,} fixed, {counted(len(self.weakenings), 'weakened check')} "
            f"({accepted} accepted); {ran} of {counted(len(self.kernels), 'kernel')} run"
        )

    @property
    def summaries(self) -> dict[str, str]:
        """Each side's SUMMARY line, over the kernels that ran there."""
        runs = {"base": self.base, "head": self.head}
        return {side: verdict(run or NO_RUN).summary for side, run in runs.items()}

    @property
    def not_run(self) -> list[str]:
        same = [each.name for each in self.kernels if each.code == "same" and not each.runs]
        lines = [verdict(self.head).caveats] if self.head else []
        lines += [f"unchanged, so not run: {', '.join(same)}"] * bool(same)
        return lines + [f"left out by --only: {', '.join(self.left_out)}"] * bool(self.left_out)
