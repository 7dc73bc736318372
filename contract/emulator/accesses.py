"""Finding the memory that a load, store or atomic touches, and holding it to the bounds of its tensor."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tf_contract.emulator.findings import EmulatorFinding
from tf_contract.emulator.ir import Op, Use
from tf_contract.emulator.regions import UNSIGNED, Region
from tf_contract.emulator.runs import Runs, Table, into_runs
from tf_contract.emulator.values import Pointer, Undefined, Value, data_of, with_causes
from tf_contract.formats import Array

if TYPE_CHECKING:
    from tf_contract.emulator.machine import Batch

VERBS: dict[Use, str] = {"load": "reads", "store": "writes", "atomic": "atomically updates"}


@dataclass(slots=True)
class Access:
    """What one operation does to one tensor, for a batch of programs."""

    batch: Batch
    op: Op
    use: Use
    region: Region
    size: int  # of an element, in bytes
    table: Table

    @property
    def memory(self) -> Array:
        return self.region.allocation.bytes.view(UNSIGNED[self.size])

    def describe(self, runs: Runs, run: int, element: int) -> str:
        program = self.batch.launch.program_name(self.table.owners(runs, self.batch.programs)[run, 0])
        return f"{program} {VERBS[self.use]} {self.region.name} at offset {element - self.region.low // self.size}"


def accesses(batch: Batch, op: Op, use: Use, value: Value, live: Array | None, *, alike: bool = False) -> list[Access]:
    """`alike` says that all programs would get the same from the same addresses, so that one may do it for all."""
    if isinstance(value, Undefined):
        used = with_causes(value.data, value.causes * (True if live is None else live))
        batch.defined(op, used, "is used as an address")
    pointer: Pointer = data_of(value)
    parts = [(pointer.region, pointer, live)] if pointer.region else _located(batch, op, pointer, live)
    found = []
    for region, part, mask in parts:
        once = alike and part is pointer and all(x is None or len(x) == 1 for x in (part.base, part.lanes, mask))
        once = once and not batch.launch.races.watches(region, use)
        shape = (1 if once else len(batch.programs), *op.types[-1].shape)
        table = into_runs(part, mask, shape, single_lanes=use == "atomic")
        found.append(Access(batch, op, use, region, pointer.dtype.itemsize, table))
        for runs in table.runs:
            _check_bounds(found[-1], runs)
    return found


def _located(batch: Batch, op: Op, pointer: Pointer, live: Array | None) -> Iterator[tuple[Region, Pointer, Array]]:
    """Split absolute addresses among the tensors that hold them."""
    addresses, size = pointer.offsets(), pointer.dtype.itemsize
    waiting = np.ones(addresses.shape, bool) & (True if live is None else live)
    addresses = np.broadcast_to(addresses, waiting.shape)
    if (addresses[waiting] % size).any():
        raise EmulatorFinding("access", f"a {size}-byte access to an address that is not a multiple of that", op.source)
    while waiting.any():
        address = addresses.flat[waiting.argmax()]
        region = batch.launch.region_at(address, size)
        if region is None:
            raise EmulatorFinding("access", f"the address {address:#x} lies in no tensor", op.source)
        here = waiting & region.holds(addresses - region.origin, size)
        offsets = (addresses - region.origin) // size
        yield region, Pointer(region, pointer.dtype, offsets).at(offsets), here
        waiting = waiting & ~here


def _check_bounds(access: Access, runs: Runs) -> None:
    region, size, starts = access.region, access.size, runs.starts
    low, high = -(-region.low // size), region.high // size
    if starts.item(starts.argmin()) < low or starts.item(starts.argmax()) > high - runs.length:
        run = int(((starts < low) | (starts > high - runs.length)).argmax())
        start = int(starts[run])
        element = start if start < low else max(start, high)
        place = f"{low - element} before its start" if element < low else f"{element - high + 1} past its end"
        if low <= element + 2**32 < high:
            place += f": the offset {element + 2**32 - low} wrapped around in 32 bits"
    elif not region.axes or region.holds(starts * size, runs.length * size).all():
        return
    elif (gaps := ~region.holds(runs.elements() * size, size)).any():  # else a run spans pieces that touch
        run, lane = map(int, np.argwhere(gaps)[0])
        element, place = int(starts[run]) + lane, "in a gap between the elements of that strided view"
    else:
        return
    raise EmulatorFinding("access", f"{access.describe(runs, run, element)}, {place}", access.op.source)
