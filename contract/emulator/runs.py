"""Breaking a load or store into runs of neighbouring elements, to check and move memory a row at a time."""

from dataclasses import dataclass

import numpy as np

from tf_contract.emulator.values import Pointer
from tf_contract.formats import Array

MOST_RUN_LENGTHS = 4
EVERY_ROW = slice(None)


@dataclass(slots=True)
class Runs:
    """Runs of one length. Each is the start of one of an access's `rows`."""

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

    def part_of(self, table: Array) -> Array:
        return table[self.rows, : self.length]


@dataclass(slots=True)
class Access:
    """The lanes of an access as a table: one row for each possible run, in program order."""

    shape: tuple[int, ...]  # of the lanes, after any transposition
    width: int
    transposed: bool
    runs: list[Runs]
    complete: bool  # no lane is masked

    def table(self, lanes: Array) -> Array:
        lanes = lanes.swapaxes(-1, -2) if self.transposed else lanes
        return (lanes if lanes.shape == self.shape else np.broadcast_to(lanes, self.shape)).reshape(-1, self.width)

    def lanes(self, table: Array) -> Array:
        lanes = table.reshape(self.shape)
        return lanes.swapaxes(-1, -2) if self.transposed else lanes

    def programs(self, runs: Runs, programs: Array) -> Array:
        """The program that makes each run, as a column."""
        per_program = int(np.prod(self.shape[1:])) // self.width
        return np.repeat(programs[: self.shape[0]], per_program)[runs.rows, None]


def _ascends_by_one(offsets: Array) -> bool:
    return (
        offsets.shape[-1] > 1
        and int(offsets.flat[1]) - int(offsets.flat[0]) == 1
        and bool((offsets[..., 1:] - offsets[..., :-1] == 1).all())
        and bool((offsets[..., -1] > offsets[..., 0]).all())  # and does not wrap around
    )


def into_runs(pointer: Pointer, mask: Array | None, shape: tuple[int, ...], *, single_lanes: bool = False) -> Access:
    """`shape` is that of all lanes, the programs first. The pointer and the mask broadcast to it."""
    if mask is not None and mask.all():
        mask = None
    base, lanes = pointer.base, pointer.lanes
    if lanes is not None and not single_lanes:
        if _ascends_by_one(lanes):
            if access := _along_rows(base + lanes[..., :1], mask, shape, transposed=False):
                return access
        elif lanes.ndim > 2:
            base, lanes = (base, lanes) if lanes.shape[-2] == 1 else (base + lanes, np.zeros_like(lanes[..., :1, :]))
            if _ascends_by_one(base.swapaxes(-1, -2)):
                starts = (base[..., :1, :] + lanes).swapaxes(-1, -2)
                turned = None if mask is None else mask.swapaxes(-1, -2)
                if access := _along_rows(starts, turned, (*shape[:-2], shape[-1], shape[-2]), transposed=True):
                    return access
    starts = np.broadcast_to(pointer.offsets(), shape).reshape(-1)
    rows = EVERY_ROW if mask is None else np.flatnonzero(np.broadcast_to(mask, shape))
    live = starts[rows]
    return Access(shape, 1, False, [Runs(rows, live, 1)] if live.size else [], mask is None)


def _along_rows(starts: Array, mask: Array | None, shape: tuple[int, ...], *, transposed: bool) -> Access | None:
    width = shape[-1]
    starts = np.broadcast_to(starts[..., 0], shape[:-1]).reshape(-1)
    if mask is None:
        return Access(shape, width, transposed, [Runs(EVERY_ROW, starts, width)], True)
    if (mask[..., 1:] > mask[..., :-1]).any():  # a live lane after a masked one
        return None
    lengths = np.where(mask[..., -1], width, mask.argmin(axis=-1))
    distinct = set(lengths.ravel().tolist()) - {0} if lengths.size < 256 else set(np.unique(lengths).tolist()) - {0}
    if len(distinct) > MOST_RUN_LENGTHS:
        return None
    lengths = np.broadcast_to(lengths, shape[:-1]).reshape(-1)
    runs = []
    for length in sorted(distinct):
        rows = np.flatnonzero(lengths == length)
        runs.append(Runs(EVERY_ROW if len(rows) == len(starts) else rows, starts[rows], length))
    return Access(shape, width, transposed, runs, False)
