"""Breaking a load or store into runs of neighbouring elements, to check and move memory a row at a time."""

import math
from dataclasses import dataclass

import numpy as np

from tf_contract.emulator.values import Pointer, spelt_out
from tf_contract.formats import Array

MOST_RUN_LENGTHS = 8
EVERY_ROW = slice(None)


@dataclass(slots=True)
class Runs:
    """Runs of one length. Each is the start of one of a table's `rows`."""

    rows: Array | slice
    starts: Array
    length: int

    def windows(self, memory: Array) -> Array:
        size = memory.itemsize
        return np.ndarray((len(memory) - self.length + 1, self.length), memory.dtype, memory, 0, (size, size))

    def read(self, memory: Array) -> Array:
        return memory.take(self.starts)[:, None] if self.length == 1 else self.windows(memory)[self.starts]

    def write(self, memory: Array, values: Array | int) -> None:
        if self.length == 1:
            memory[self.starts] = values[:, 0] if isinstance(values, np.ndarray) else values
        else:
            self.windows(memory)[self.starts] = values

    def part_of(self, rows: Array) -> Array:
        return rows[self.rows, : self.length]

    def elements(self) -> Array:
        return self.starts[:, None] + np.arange(self.length)

    def may_overlap(self) -> bool:
        starts = np.sort(self.starts)
        return bool(np.count_nonzero(starts[1:] - starts[:-1] < self.length))


@dataclass(slots=True)
class Table:
    """The lanes of an access, with one row for each possible run, in program order."""

    shape: tuple[int, ...]  # of the lanes, after any transposition
    width: int
    transposed: bool
    runs: list[Runs]
    complete: bool  # no lane is masked

    def rows(self, lanes: Array) -> Array:
        return spelt_out(lanes.swapaxes(-1, -2) if self.transposed else lanes, self.shape).reshape(-1, self.width)

    def lanes(self, rows: Array) -> Array:
        lanes = rows.reshape(self.shape)
        return lanes.swapaxes(-1, -2) if self.transposed else lanes

    def owners(self, runs: Runs, programs: Array) -> Array:
        """The program that makes each run, as a column."""
        return programs[: self.shape[0]].repeat(math.prod(self.shape[1:]) // self.width)[runs.rows, None]

    def gather(self, memory: Array, background: Array) -> Array:
        """What `memory` holds under each live lane, and `background` under the others."""
        if self.complete:
            return self.lanes(self.runs[0].read(memory))
        rows = np.empty((math.prod(self.shape) // self.width, self.width), memory.dtype)
        if background.size == 1 and len(self.runs) == 1 and self.runs[0].rows is EVERY_ROW:
            rows[:, self.runs[0].length :] = background.flat[0]
        else:
            self.lanes(rows)[...] = background
        for runs in self.runs:
            rows[runs.rows, : runs.length] = runs.read(memory)
        return self.lanes(rows)


def _ascends_by_one(offsets: Array) -> bool:
    return (
        offsets.shape[-1] > 1
        and offsets.item(1) - offsets.item(0) == 1
        and not np.count_nonzero(offsets[..., 1:] - offsets[..., :-1] != 1)
        and not np.count_nonzero(offsets[..., -1] < offsets[..., 0])  # and does not wrap around
    )


def into_runs(pointer: Pointer, mask: Array | None, shape: tuple[int, ...], *, single_lanes: bool = False) -> Table:
    """`shape` is that of all lanes, the programs first. The pointer and the mask broadcast to it."""
    if mask is not None and np.count_nonzero(mask) == mask.size:
        mask = None
    base, lanes = pointer.base, pointer.lanes
    if lanes is not None and not single_lanes:
        if _ascends_by_one(lanes):
            if table := _along_rows(base + lanes[..., :1], mask, shape, transposed=False):
                return table
        elif lanes.ndim > 2:
            base, lanes = (base, lanes) if lanes.shape[-2] == 1 else (base + lanes, np.zeros_like(lanes[..., :1, :]))
            if _ascends_by_one(base.swapaxes(-1, -2)):
                starts = (base[..., :1, :] + lanes).swapaxes(-1, -2)
                turned = None if mask is None else mask.swapaxes(-1, -2)
                if table := _along_rows(starts, turned, (*shape[:-2], shape[-1], shape[-2]), transposed=True):
                    return table
    starts = spelt_out(pointer.offsets(), shape).reshape(-1).astype(np.int64, copy=False)
    rows = EVERY_ROW if mask is None else np.flatnonzero(spelt_out(mask, shape))
    live = starts[rows]
    return Table(shape, 1, False, [Runs(rows, live, 1)] if live.size else [], mask is None)


def _along_rows(starts: Array, mask: Array | None, shape: tuple[int, ...], *, transposed: bool) -> Table | None:
    width = shape[-1]
    starts = spelt_out(starts[..., 0], shape[:-1]).reshape(-1)
    if mask is None:
        return Table(shape, width, transposed, [Runs(EVERY_ROW, starts, width)], True)
    if np.count_nonzero(mask[..., 1:] > mask[..., :-1]):  # a live lane after a masked one
        return None
    lengths = np.where(mask[..., -1], width, mask.argmin(axis=-1))
    distinct = sorted(set(lengths.ravel().tolist())) if lengths.size < 256 else np.unique(lengths).tolist()
    if len(distinct) > MOST_RUN_LENGTHS:
        return None
    runs = []
    for length in filter(None, distinct):
        rows = EVERY_ROW if len(distinct) == 1 else np.flatnonzero(spelt_out(lengths == length, shape[:-1]))
        runs.append(Runs(rows, starts[rows], length))
    return Table(shape, width, transposed, runs, False)
