"""Atomic updates. Lanes that share an address take turns, in the order of the programs."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from tf_contract.emulator.accesses import Access, accesses
from tf_contract.emulator.elementwise import unsigned
from tf_contract.emulator.floats import atomic_add
from tf_contract.emulator.ir import Op
from tf_contract.emulator.runs import Runs
from tf_contract.emulator.values import Undefined, Value, causes_of, data_of, worst_of
from tf_contract.formats import Array, bits_of

if TYPE_CHECKING:
    from tf_contract.emulator.machine import Batch

Update = Callable[..., Array]
_UPDATES: dict[str, Update] = {
    "add": np.add,
    "fadd": atomic_add,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "max": np.maximum,
    "min": np.minimum,
    "umax": unsigned(np.maximum),
    "umin": unsigned(np.minimum),
    "exch": lambda old, new: new,
}


def read_modify_write(batch: Batch, op: Op, pointer: Value, value: Value, mask: Value | None = None) -> Value:
    live = None if mask is None else batch.defined(op, mask, "decides whether a lane is updated")
    return _atomic(batch, op, pointer, live, _UPDATES[op.keyword], value)


def compare_and_swap(batch: Batch, op: Op, pointer: Value, expected: Value, value: Value) -> Value:
    def swap(old: Array, compared: Array, new: Array) -> Array:
        return np.where(bits_of(old) == bits_of(compared), new, old)

    return _atomic(batch, op, pointer, None, swap, expected, value)


def _atomic(batch: Batch, op: Op, pointer: Value, live: Array | None, update: Update, *operands: Value) -> Value:
    launch, (shape, dtype, _) = batch.launch, op.types[-1]
    seen, unseen = np.zeros((len(batch.programs), *shape), dtype), []
    for access in accesses(batch, op, "atomic", pointer, live):
        unseen.append(launch.session.causes.read(access) if launch.tracks_undefined else None)
        causes = [each.causes for each in operands if isinstance(each, Undefined)]
        stored = causes_of(worst_of(seen, causes if op.keyword == "exch" else [*causes, unseen[-1]]))
        for runs in access.table.runs:
            if launch.races.watches(access.region, "atomic"):
                launch.races.check(access, runs)
            _apply(access, runs, update, operands, seen)
            launch.session.causes.write(access, runs, stored)
    launch.races.synchronize(batch)
    return worst_of(seen, unseen)


def _apply(access: Access, runs: Runs, update: Update, operands: tuple[Value, ...], seen: Array) -> None:
    launch, memory, places = access.batch.launch, access.memory.view(seen.dtype), runs.starts
    values = [runs.part_of(access.table.rows(data_of(operand)))[:, 0] for operand in operands]
    # Sums of numbers this large are never subnormal, so NumPy's own loop gives the same bits.
    if update is atomic_add and all(((x == 0) | (np.abs(x) >= 2.0**-103)).all() for x in (memory[places], *values)):
        update = np.add
    if isinstance(update, np.ufunc) and not access.op.listens:
        launch.will_change(access.region)
        update.at(memory, places, *values)
        return
    old = np.empty(len(places), seen.dtype)
    for turn in _turns(places):
        old[turn] = memory[places[turn]]
        new = update(old[turn], *(each[turn] for each in values))
        if new.tobytes() != old[turn].tobytes():  # a program that spins on a lock changes nothing
            launch.will_change(access.region)
            memory[places[turn]] = new
    seen.reshape(-1)[runs.rows] = old


def _turns(places: Array) -> list[Array]:
    """The first lane at each address, then the second, and so on."""
    order = np.argsort(places, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(places[order], places[order])
    return np.split(order[np.argsort(ranks, kind="stable")], np.cumsum(np.bincount(ranks))[:-1])
