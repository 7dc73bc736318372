"""One case: a recipe for inputs and what to do with them. It holds no tensor, so it lists and travels cheaply."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

Procedure = Literal["once", "again", "alone", "stream", "graph", "refuse", "once or refuse", "fit"]
Emulation = Literal["full", "sampled", "none"]


@dataclass(frozen=True)
class Weight:
    """Rows of a checkpoint's tensor, which take the place of one argument."""

    file: str
    tensor: str
    first_row: int
    argument: str


@dataclass(frozen=True)
class Window:
    """The inputs are a part of another case's, which begins at `starts` in each dimension."""

    whole: Case
    starts: dict[str, int]


@dataclass(frozen=True)
class Case:
    kernel: str
    gate: str
    label: str
    sizes: dict[str, int]
    variant: dict[str, int] = field(default_factory=dict)  # which of each variant's values
    style: str = "normal"
    extra: str = ""  # the contract's own case that builds the inputs
    plants: dict[str, list[str]] = field(default_factory=dict)  # argument -> specials
    layouts: dict[str, str] = field(default_factory=dict)  # argument -> layout, where it is not dense
    procedure: Procedure = "once"
    periods: dict[str, int] = field(default_factory=dict)  # dimension -> length of the block that repeats along it
    emulation: Emulation = "full"
    heavy: bool = False  # takes gigabytes, so such cases take turns on a GPU
    work: int = 0
    chip: str = ""  # that procedure "fit" compiles for
    weight: Weight | None = None
    window: Window | None = None
    saved: str = ""  # a file that holds the inputs

    @property
    def name(self) -> str:
        return "-".join([self.label, *(f"{dimension}{length}" for dimension, length in self.sizes.items())])

    @property
    def address(self) -> str:
        return f"{self.kernel}/{self.gate}/{self.name}"

    def compiled_for(self, chip: str) -> Case:
        """The same launches, compiled and not run."""
        return replace(self, procedure="fit", chip=chip, emulation="sampled", heavy=False)
