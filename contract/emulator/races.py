"""Finding two programs that touch one address with nothing to put them in order.

Programs may all read an address, all update it atomically, or all store the same value there. Any other pair is a
race, unless the first program made an atomic access afterwards and the second made one beforehand, as around a lock.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from tf_contract.emulator.accesses import VERBS, Access
from tf_contract.emulator.findings import EmulatorFinding
from tf_contract.emulator.ir import Use
from tf_contract.emulator.regions import Allocation, Region, sparse_zeros
from tf_contract.emulator.runs import Runs
from tf_contract.formats import Array

if TYPE_CHECKING:
    from tf_contract.emulator.machine import Batch

SEVERAL = -1
SPARSE_FROM = 2**20  # bytes of a record, above which clearing it costs more than touching fresh pages


class Ledger:
    """Who touched each cell of one storage, for each use: 0 for nobody, a program's tag, or `SEVERAL`.

    Cells are as large as the accesses so far allow, often a whole row, and are split when one cuts across them.
    """

    def __init__(self, size: int, dtype: np.dtype) -> None:
        self.size, self.dtype = size, dtype
        self.cell = 0  # in bytes
        self.users: dict[Use, Array] = {}

    def blank(self) -> Array:
        return sparse_zeros(self.size // self.cell * self.dtype.itemsize, SPARSE_FROM).view(self.dtype)

    def cells(self, runs: Runs, size: int) -> Runs:
        starts, length, before = runs.starts * size, runs.length * size, self.cell
        self.cell = math.gcd(before, length)
        if size % self.cell and np.count_nonzero(starts % self.cell):
            self.cell = math.gcd(self.cell, int(np.gcd.reduce(starts)))
        if self.cell != before:
            for use, users in self.users.items():
                touched, parts = np.flatnonzero(users), before // self.cell
                self.users[use] = self.blank()
                Runs(touched, touched * parts, parts).write(self.users[use], users[touched, None])
        return Runs(runs.rows, starts // self.cell, length // self.cell)


class Races:
    def __init__(self, programs: int, *, enabled: bool, synchronizing: bool) -> None:
        self.programs, self.enabled = programs, enabled and programs > 1
        self.uses: dict[Allocation, set[Use]] = defaultdict(set)  # that the kernel may make of each storage
        self._ledgers: dict[Allocation, Ledger] = {}
        # How many atomic accesses each program has made. A tag holds this too, to tell before from after.
        self._epochs = np.zeros(programs, np.int64) if synchronizing and self.enabled else None

    def watches(self, region: Region, use: Use) -> bool:
        return self.enabled and (use == "store" or len(self.uses[region.allocation]) > 1)

    def synchronize(self, batch: Batch) -> None:
        if self._epochs is not None:
            self._epochs[batch.programs] += 1

    def check(self, access: Access, runs: Runs, values: Array | None = None) -> None:
        """Call before the access is made. `values` are those of a store."""
        allocation, use = access.region.allocation, access.use
        if allocation not in self._ledgers:
            self._ledgers[allocation] = Ledger(allocation.size, np.dtype("i4" if self._epochs is None else "i8"))
        ledger = self._ledgers[allocation]
        cells, mine = ledger.cells(runs, access.size), access.table.owners(runs, self._tags(access.batch))
        for other_use, users in ledger.users.items():
            if other_use != use and np.count_nonzero(others := cells.read(users)):
                self._refuse(access, runs, self._rivals(others, mine), other_use)
        if use not in ledger.users:
            ledger.users[use] = ledger.blank()
        users = ledger.users[use]
        before = cells.read(users)
        cells.write(users, mine)
        after = cells.read(users) if cells.may_overlap() else None
        for found in (before, after):
            if found is not None and np.count_nonzero(found) and (rivals := self._rivals(found, mine)).any():
                if values is not None:
                    if found is after:  # of the programs that store here at once, one prevails
                        runs.write(access.memory, values)
                    if (differs := runs.read(access.memory) != values).any():
                        self._refuse(access, runs, rivals, use, differs)
                users[cells.elements()[rivals != 0]] = SEVERAL

    def _tags(self, batch: Batch) -> Array:
        if self._epochs is None:
            return batch.programs + 1
        return batch.programs + 1 + self._epochs[batch.programs] * self.programs

    def _rivals(self, others: Array, mine: Array) -> Array:
        """`others`, with 0 for each access that is the program's own or is known to come before."""
        if self._epochs is None:
            return others * (others != mine)
        (epoch, program), (my_epoch, me) = np.divmod(others - 1, self.programs), np.divmod(mine - 1, self.programs)
        ordered = (my_epoch > 0) & ((others == SEVERAL) | (epoch < self._epochs[program]))
        return others * ~(ordered | ((program == me) & (others != SEVERAL)))

    def _refuse(self, access: Access, runs: Runs, rivals: Array, other_use: Use, differs: Array | bool = True) -> None:
        """Raise if any lane has a rival and, where both store, another value."""
        if np.count_nonzero(rivals):
            cell = self._ledgers[access.region.allocation].cell
            rivals = rivals[:, np.arange(runs.length * access.size) // cell].reshape(-1, runs.length, access.size)
            for run, lane, byte in np.argwhere(rivals * np.asarray(differs)[..., None])[:1]:
                self._report(access, runs, run, lane, rivals[run, lane, byte], other_use)

    def _report(self, access: Access, runs: Runs, run: int, lane: int, rival: int, other_use: Use) -> NoReturn:
        name = access.batch.launch.program_name
        other = "another program" if rival == SEVERAL else name((rival - 1) % self.programs)
        mine = access.describe(runs, run, runs.starts[run] + lane)
        raise EmulatorFinding("race", f"a race: {mine}, and {other} {VERBS[other_use]} it", access.op.source)
