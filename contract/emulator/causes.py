"""Following undefined values through memory. Each lane and byte carries 0, or the number of what left it undefined."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from tf_contract.emulator.accesses import Access
from tf_contract.emulator.findings import EmulatorFinding
from tf_contract.emulator.regions import UNSIGNED, Allocation, View
from tf_contract.emulator.runs import Runs
from tf_contract.formats import Array

NEVER_WRITTEN = 1  # the cause of bytes fresh from `torch.empty`
MOST_CAUSES = 256


def in_each_byte(byte: int | Array, size: int) -> Array:
    return np.multiply(byte, 0x0101010101010101 >> 64 - 8 * size, dtype=UNSIGNED[size])


def mark(allocation: Allocation, view: View, cause: int) -> None:
    if 0 not in view.shape and (cause or allocation.causes is not None):
        shadow, (piece, axes) = allocation.causes_or_zeros(), view.pieces()
        start = view.address - allocation.origin
        (view.within(shadow, allocation.origin) if axes else shadow[start : start + piece])[...] = cause


@dataclass
class Causes:
    # Where the outputs are known, an undefined value may be stored, and is a fault only if it ends up in one.
    may_be_stored: bool
    descriptions: list[str] = field(default_factory=lambda: ["", "memory that nothing wrote"])
    _stored_at: dict[int, str] = field(default_factory=dict)

    def number(self, description: str) -> np.uint8:
        if description not in self.descriptions:
            if len(self.descriptions) == MOST_CAUSES:
                return np.uint8(NEVER_WRITTEN)
            self.descriptions.append(description)
        return np.uint8(self.descriptions.index(description))

    def end_launch(self) -> None:
        if not self.may_be_stored:  # no number outlives the launch, so the next may use them all
            del self.descriptions[NEVER_WRITTEN + 1 :]

    def read(self, access: Access) -> Array | None:
        """The cause under each lane, if any is undefined."""
        shadow, table = access.region.allocation.causes, access.table
        if shadow is None:
            return None
        found = table.gather(shadow.view(UNSIGNED[access.size]), np.zeros(1, UNSIGNED[access.size]))
        if not found.any():
            return None
        found = np.ascontiguousarray(found)[..., None].view(np.uint8).max(axis=-1)
        fresh = self.number(f"memory of {access.region.name} that nothing wrote, read at {access.op.source}")
        return np.where(found == NEVER_WRITTEN, fresh, found)

    def write(self, access: Access, runs: Runs, lanes: Array | None) -> None:
        allocation, size = access.region.allocation, access.size
        causes = None if lanes is None else runs.part_of(access.table.rows(lanes))
        if causes is not None and (worst := int(causes.max())):
            if not self.may_be_stored:
                raise self._reaching(access.region.name, worst, access.op.source)
            self._stored_at |= dict.fromkeys(np.unique(causes[causes > 0]).tolist(), access.op.source)
            runs.write(allocation.causes_or_zeros().view(UNSIGNED[size]), in_each_byte(causes, size))
        elif allocation.causes is not None:
            runs.write(allocation.causes.view(UNSIGNED[size]), 0)

    def check_output(self, name: str, allocation: Allocation, view: View) -> None:
        if self._stored_at and allocation.causes is not None and 0 not in view.shape:
            cause = int(view.within(allocation.causes, allocation.origin).max())
            if cause in self._stored_at:
                raise self._reaching(name, cause, self._stored_at[cause])

    def _reaching(self, name: str, cause: int, source: str) -> EmulatorFinding:
        message = f"an undefined value reaches {name}: it comes from {self.descriptions[cause]}"
        return EmulatorFinding("undefined", message, source)
