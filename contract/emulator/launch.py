"""One launch: binding the arguments, and running the grid in bounded batches."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from tf_contract.emulator import sampling
from tf_contract.emulator.findings import EmulatorFinding, Unsupported
from tf_contract.emulator.ir import USES, Module, Op, Type, Use
from tf_contract.emulator.machine import Batch
from tf_contract.emulator.races import Races
from tf_contract.emulator.regions import Region, View
from tf_contract.emulator.values import Pointer, Value
from tf_contract.formats import Array

if TYPE_CHECKING:
    from tf_contract.emulator.session import Session

GRID_LIMITS = (2**31 - 1, 65535, 65535)
BATCH_ELEMENTS = 2**18  # in the largest block of all the programs that run at once
MOST_IDLE_STEPS = 1000  # of a loop that listens for other programs and changes no memory
Copies = dict[Region, list[tuple[Array, Array]]]  # a tensor's bytes, then any causes, each with a copy

# Once it has freed a block this large, glibc reuses memory for smaller arrays instead of mapping fresh pages.
np.empty(30 * 2**20, np.uint8)


class Waiting(Unsupported):
    """A program cannot go on until a later one has run."""


class Launch:
    def __init__(
        self, session: Session, module: Module, warps: int, grid: Sequence[int], arguments: Iterable[tuple[str, Any]]
    ) -> None:
        self.session, self.module, self.warps, self.grid = session, module, warps, tuple(map(int, grid))
        self._check_grid()
        self.count = math.prod(self.grid)
        self.races = Races(self.count, enabled=session.checks("race"), synchronizing=module.synchronizes)
        self.tracks_undefined = session.checks("undefined")
        self.first_pass = True
        self._steps = 0
        self._regions: list[Region] = []
        self._originals: Copies | None = None
        parameters = zip(arguments, module.entry.types, module.uses_of_parameters, strict=True)
        self._arguments = [self._bound(name, value, type, uses) for (name, value), type, uses in parameters]

    def _check_grid(self) -> None:
        for axis, (length, most) in enumerate(zip(self.grid, GRID_LIMITS, strict=True)):
            if not 0 <= length <= most:
                message = f"the grid has {length} programs on axis {axis}, where a GPU takes at most {most}"
                raise EmulatorFinding("launch", message, self.module.entry.source)

    def _bound(self, name: str, value: Any, type: Type, uses: Iterable[Use]) -> Value:
        if not type.is_pointer:
            return np.array([value]).astype(type.dtype)
        if not isinstance(value, torch.Tensor):
            return Pointer(None, type.dtype, np.array([value or 0], np.int64))
        if not value.is_cpu:
            message = f"the emulator runs on CPU tensors, and `{name}` is on {value.device}"
            raise Unsupported(message, self.module.entry.source)
        region = self._add(self._region(f"`{name}`", value), uses)
        offset, misaligned = divmod((value.data_ptr() or region.origin) - region.origin, type.dtype.itemsize)
        if misaligned:
            return Pointer(None, type.dtype, np.array([value.data_ptr()], np.int64))
        return Pointer(region, type.dtype, np.array([offset], np.int64))

    def _region(self, name: str, tensor: torch.Tensor) -> Region:
        allocation = self.session.allocation(tensor)
        return Region(name, allocation, allocation.declared or View.of(tensor))

    def _add(self, region: Region, uses: Iterable[Use]) -> Region:
        self._regions.append(region)
        self.races.uses[region.allocation].update(uses)
        return region

    def region_at(self, address: np.int64, size: int) -> Region | None:
        """The tensor behind an address that came as an integer."""
        for region in self._regions:
            if region.holds(np.array([address - region.origin]), size)[0]:
                return region
        for tensor in self.session.tensors_around(int(address)):
            region = self._region("a tensor passed by address", tensor)
            if region.holds(np.array([address - region.origin]), size)[0]:
                return self._add(region, USES)
        return None

    def coordinate(self, programs: Any, axis: int) -> Any:
        return programs // math.prod(self.grid[:axis]) % self.grid[axis]

    def program_name(self, program: int) -> str:
        used = max((axis + 1 for axis, length in enumerate(self.grid) if length > 1), default=1)
        return f"program ({', '.join(str(self.coordinate(program, axis)) for axis in range(used))})"

    def count_step(self, loop: Op) -> None:
        if self.session.sampled:
            self._steps += 1
            if self._steps > sampling.MOST_STEPS:
                raise Unsupported("one program works through too much of a huge tensor to be sampled", loop.source)
        elif loop.name == "scf.while" and self.module.synchronizes and loop.may_wait:
            self._steps += 1
            if self._steps > MOST_IDLE_STEPS:
                raise Waiting("a program waits for a later one, and the emulator runs one at a time", loop.source)

    def will_change(self, region: Region) -> None:
        if not self.session.sampled:
            self._steps = 0
        if self._originals is not None and region not in self._originals:
            spans = (region.allocation.bytes, region.allocation.causes)
            parts = [span[region.low : region.high] for span in spans if span is not None]
            self._originals[region] = [(part, part.copy()) for part in parts]

    def run(self) -> None:
        if self.module.atomics:
            self.session.last_atomic = self.module.atomics[0].source
        if self.module.atomics and self.module.may_depend_on_order and self.count > 1 and self.session.checks("order"):
            self._run_in_both_orders()
        else:
            self._run_programs(backwards=self.session.backwards)

    def _batches(self, backwards: bool) -> Iterator[Array]:
        size = 1 if self.module.synchronizes else max(BATCH_ELEMENTS // self.module.largest_block, 1)
        if self.session.sampled and self.count > sampling.PROGRAMS:
            chosen = sampling.sample(self.grid)
            yield from np.array_split(chosen, -(-len(chosen) // size))
            return
        for start in range(0, self.count, size):
            programs = np.arange(start, min(start + size, self.count))
            yield self.count - 1 - programs if backwards else programs

    def _run_programs(self, *, backwards: bool) -> None:
        with np.errstate(all="ignore"):
            for programs in self._batches(backwards):
                self._steps = 0
                Batch(self, programs).run(self.module.entry.regions[0], self._arguments)

    def _run_in_both_orders(self) -> None:
        """Memory ends as the forward order leaves it."""
        originals: Copies = {}
        self._originals = originals
        self._run_programs(backwards=False)
        forwards = {region: [(part, part.copy()) for part, _ in parts] for region, parts in originals.items()}
        _put_back(originals)
        self.races.enabled = self.first_pass = False
        try:
            self._run_programs(backwards=True)
            backwards = {region: parts[0][0].copy() for region, parts in originals.items()}
        except Waiting:  # programs wait for earlier ones, so this order cannot happen
            return
        finally:
            _put_back(originals)
            _put_back(forwards)
        for region, outcome in backwards.items():
            if not np.array_equal(originals[region][0][0], outcome):
                message = f"{region.name} depends on the order in which programs run"
                raise EmulatorFinding("order", message, self.module.atomics[0].source)


def _put_back(copies: Copies) -> None:
    for parts in reversed(copies.values()):  # of tensors that overlap, the first was copied before any change
        for part, copy in parts:
            part[...] = copy
