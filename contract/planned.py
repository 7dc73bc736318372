"""One case: a recipe for inputs and what to do with them. It holds no tensor, so it lists and travels cheaply."""

from dataclasses import dataclass, field
from typing import Literal

Procedure = Literal["once", "again", "alone", "stream", "graph", "refuse", "once or refuse"]
Emulation = Literal["full", "sampled", "none"]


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
    heavy: bool = False  # takes gigabytes, so only one such case runs at a time
    work: int = 0

    @property
    def name(self) -> str:
        return "-".join([self.label, *(f"{dimension}{length}" for dimension, length in self.sizes.items())])

    @property
    def address(self) -> str:
        return f"{self.kernel}/{self.gate}/{self.name}"
