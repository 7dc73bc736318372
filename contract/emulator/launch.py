"""One launch: binding the arguments, and running the grid in bounded batches."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from tf_contract.emulator.findings import EmulatorFinding, Unsupported
from tf_contract.emulator.ir import Module, Op, Type
from tf_contract.emulator.machine import Batch
from tf_contract.emulator.regions import Region, View
from tf_contract.emulator.values import Pointer, Value
from tf_contract.formats import Array

if TYPE_CHECKING:
    from tf_contract.emulator.session import Session

GRID_LIMITS = (2**31 - 1, 65535, 65535)
BATCH_ELEMENTS = 2**18  # in the largest block of all the programs that run at once
MOST_WAITING_STEPS = 20_000  # of `while` loops, for a program that may be waiting for another
MOST_SAMPLED_STEPS = 600
SAMPLED_PROGRAMS = 5

# Once it has freed a block this large, glibc reuses memory for smaller arrays instead of mapping fresh pages.
np.empty(30 * 2**20, np.uint8)


class Launch:
    def __init__(
        self, session: Session, module: Module, warps: int, grid: Sequence[int], arguments: Sequence[tuple[str, Any]]
    ) -> None:
        self.session, self.module, self.warps, self.grid = session, module, warps, tuple(map(int, grid))
        self.count = math.prod(self.grid)
        # Programs that synchronize through atomics may share memory by right.
        self.checks_races = session.checks("race") and self.count > 1 and not module.synchronizes
        self._steps = 0
        self._regions = self._regions_of(arguments)
        self._arguments = [
            self._bound(value, type) for (_, value), type in zip(arguments, module.entry.types, strict=True)
        ]

    def _regions_of(self, arguments: Sequence[tuple[str, Any]]) -> dict[int, Region]:
        by_storage: dict[int, list[tuple[int, str, torch.Tensor]]] = {}
        for position, (name, value) in enumerate(arguments):
            if isinstance(value, torch.Tensor):
                if value.device.type != "cpu":
                    raise Unsupported(f"the emulator runs on CPU tensors, and `{name}` is on {value.device}")
                by_storage.setdefault(id(self.session.allocation(value)), []).append((position, name, value))
        regions = {}
        for key, sharers in by_storage.items():
            positions, names, tensors = zip(*sharers, strict=True)
            uses = {use for use, reached in self.module.parameters_by_use.items() if reached.intersection(positions)}
            regions[key] = self._region(" or ".join(f"`{name}`" for name in dict.fromkeys(names)), tensors, uses)
        return regions

    def _region(self, name: str, tensors: Sequence[torch.Tensor], uses: set[str]) -> Region:
        allocation = self.session.allocation(tensors[0])
        views = [allocation.declared] if allocation.declared else list(map(View.of, tensors))
        return Region(name, allocation, views, uses)

    def region_at(self, address: int) -> Region | None:
        """The tensor behind an address that came as an integer."""

        def holds(view: View) -> bool:
            return view.address <= address < view.end

        for region in self._regions.values():
            if any(map(holds, region.views)):
                return region
        for tensor in self.session.exposed_tensors():
            if holds(View.of(tensor)):
                region = self._region("a tensor passed by address", [tensor], set(self.module.parameters_by_use))
                return self._regions.setdefault(-tensor.data_ptr(), region)
        return None

    def _bound(self, value: Any, type: Type) -> Value:
        if not type.is_pointer:
            return np.array([value]).astype(type.dtype)
        if not isinstance(value, torch.Tensor):
            return Pointer(None, type.dtype, np.array([value or 0], np.int64))
        region = self._regions[id(self.session.allocation(value))]
        offset, misaligned = divmod((value.data_ptr() or region.origin) - region.origin, type.dtype.itemsize)
        if misaligned:
            return Pointer(None, type.dtype, np.array([value.data_ptr()], np.int64))
        return Pointer(region, type.dtype, np.array([offset], np.int64))

    def coordinates(self, programs: Any) -> tuple[Any, ...]:
        return np.unravel_index(programs, self.grid, order="F")

    def program_name(self, tag: int) -> str:
        used = max((axis + 1 for axis, length in enumerate(self.grid) if length > 1), default=1)
        return f"program ({', '.join(str(index) for index in self.coordinates((tag - 1) % 2**32)[:used])})"

    def count_step(self, loop: Op) -> None:
        if self.session.sampled:
            self._steps += 1
            if self._steps > MOST_SAMPLED_STEPS:
                raise Unsupported("one program works through too much of a huge tensor to be sampled", loop.source)
        elif self.module.synchronizes and loop.name == "scf.while":
            self._steps += 1
            if self._steps > MOST_WAITING_STEPS:
                raise Unsupported("a program waits for another, and the emulator runs one at a time", loop.source)

    def run(self) -> None:
        for axis, (length, most) in enumerate(zip(self.grid, GRID_LIMITS, strict=True)):
            if not 0 <= length <= most:
                message = f"the grid has {length} programs on axis {axis}, where a GPU takes at most {most}"
                raise EmulatorFinding("launch", message, self.module.entry.source)
        if self.module.atomics:
            self.session.last_atomic = self.module.atomics[0].source
        if self.module.atomics and self.count > 1 and self.session.checks("order"):
            self._run_in_both_orders()
        else:
            self._run_programs(backwards=self.session.backwards)

    def _batches(self, backwards: bool) -> Iterator[Array]:
        size = 1 if self.module.synchronizes else max(BATCH_ELEMENTS // self.module.largest_block, 1)
        if self.session.sampled and self.count > SAMPLED_PROGRAMS:
            # The largest offsets, which are the ones that wrap, belong to a corner of the grid.
            corners = np.transpose(list(itertools.product(*((0, length - 1) for length in self.grid))))
            spread = np.linspace(0, self.count - 1, SAMPLED_PROGRAMS).astype(np.int64)
            chosen = np.union1d(np.ravel_multi_index(tuple(corners), self.grid, order="F"), spread)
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
        written = [region for region in self._regions.values() if region.uses - {"tt.load"}]
        spans = [region.bytes[region.low : region.high] for region in written]
        state = spans + [region.allocation.causes for region in written if region.allocation.causes is not None]
        before = [part.copy() for part in state]
        self._run_programs(backwards=False)
        forwards = [part.copy() for part in state]
        for part, saved in zip(state, before, strict=True):
            part[...] = saved
        self.checks_races = False
        try:
            self._run_programs(backwards=True)
        except Unsupported:  # programs wait for earlier ones, so this order cannot happen
            return
        else:
            for region, span, first in zip(written, spans, forwards, strict=False):
                if not np.array_equal(span, first):
                    message = f"{region.name} depends on the order in which programs run"
                    raise EmulatorFinding("order", message, self.module.atomics[0].source)
        finally:
            for part, saved in zip(state, forwards, strict=True):
                part[...] = saved
