"""Loads, stores and atomics, with the checks that a GPU does not make."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tf_contract.emulator.findings import EmulatorFinding
from tf_contract.emulator.ir import Op
from tf_contract.emulator.regions import NEVER_WRITTEN, Region
from tf_contract.emulator.runs import Access, Runs, into_runs
from tf_contract.emulator.values import Pointer, Undefined, Value, causes_of, data_of, with_causes
from tf_contract.formats import Array, bits_of

if TYPE_CHECKING:
    from tf_contract.emulator.machine import Batch

SEVERAL = -1
VERBS = {"tt.load": "reads", "tt.store": "writes", "tt.atomic": "atomically updates"}


def _unsigned(size: int) -> np.dtype[Any]:
    return np.dtype(f"u{size}")


def _each_byte(byte: int | Array, size: int) -> Any:
    return byte * _unsigned(size).type(0x0101010101010101 >> 64 - 8 * size)


def load(batch: Batch, op: Op, pointer: Value, mask: Value | None = None, other: Value | None = None) -> Value:
    session = batch.launch.session
    shape, dtype, _ = op.types[0]
    size = dtype.itemsize
    live: Any = None if mask is None else data_of(mask)
    result: Any = None if other is None else bits_of(data_of(other))
    causes = None if other is None or not isinstance(other, Undefined) else np.where(live, 0, other.causes)
    if live is not None and other is None:
        result = np.full((1,) * live.ndim, _each_byte(session.undefined_byte, size))
        if not live.all():
            causes = ~live * session.cause(f"a masked lane of the load at {op.source}, which has no `other`")
    for region, access in _accesses(batch, op, pointer, live, shape, "tt.load"):
        memory = region.bytes.view(_unsigned(size))
        result = _gathered(access, memory, result)
        if (shadow := region.allocation.causes) is not None:
            unwritten = _gathered(access, shadow.view(_unsigned(size)), np.zeros((1,) * result.ndim, _unsigned(size)))
            if unwritten.any():
                found = np.ascontiguousarray(unwritten)[..., None].view(np.uint8).max(axis=-1)
                fresh = session.cause(f"memory of {region.name} that nothing wrote, read at {op.source}")
                causes = np.maximum(np.where(found == NEVER_WRITTEN, fresh, found), 0 if causes is None else causes)
    if isinstance(mask, Undefined):
        causes = mask.causes if causes is None else np.maximum(causes, mask.causes)
    values = result.view(dtype)
    return values if causes is None or not session.checks("undefined") else with_causes(values, causes.astype(np.uint8))


def _gathered(access: Access, memory: Array, background: Array | None) -> Array:
    if access.complete:
        return access.lanes(access.runs[0].read(memory))
    assert background is not None
    if background.size == 1:
        table = np.full((int(np.prod(access.shape)) // access.width, access.width), background.flat[0])
    else:
        table = access.table(background).copy()
    for runs in access.runs:
        table[runs.rows, : runs.length] = runs.read(memory)
    return access.lanes(table)


def store(batch: Batch, op: Op, pointer: Value, value: Value, mask: Value | None = None) -> None:
    shape, dtype, _ = op.types[0]
    live = None if mask is None else batch.defined(op, mask, "decides whether a lane is written")
    for region, access in _accesses(batch, op, pointer, live, shape, "tt.store"):
        memory, table = region.bytes.view(_unsigned(dtype.itemsize)), access.table(bits_of(data_of(value)))
        for runs in access.runs:
            values = runs.part_of(table)
            if batch.launch.checks_races:
                _store_alone(batch, op, region, access, runs, memory, values)
            else:
                runs.write(memory, values)
            _note_causes(batch, op, region, access, runs, value)


def _store_alone(
    batch: Batch, op: Op, region: Region, access: Access, runs: Runs, memory: Array, values: Array
) -> None:
    """Store, unless another program stores something else there. Programs that store equal values do no harm."""
    earlier = region.was_used("tt.store", memory.itemsize)
    writers, mine = region.programs("tt.store", memory.itemsize), access.programs(runs, batch.tags)
    if earlier and (before := runs.read(writers)).any():
        clash = (before != 0) & (before != mine) & (runs.read(memory) != values)
        _report_race(batch, op, region, runs, clash, mine, before, "tt.store")
    runs.write(memory, values)
    runs.write(writers, mine)
    if (np.diff(runs.starts) < runs.length).any():  # runs in ascending order cannot overlap
        after = runs.read(writers)
        _report_race(batch, op, region, runs, (after != mine) & (runs.read(memory) != values), mine, after, "tt.store")


def _note_causes(batch: Batch, op: Op, region: Region, access: Access, runs: Runs, value: Value) -> None:
    size = op.types[0].dtype.itemsize
    causes = runs.part_of(access.table(value.causes)) if isinstance(value, Undefined) else None
    if causes is not None and causes.any():
        batch.launch.session.stored_undefined(int(causes.max()), region.name, op.source)
        runs.write(region.allocation.causes_or_zeros().view(_unsigned(size)), _each_byte(causes, size))
    elif region.allocation.causes is not None:
        runs.write(region.allocation.causes.view(_unsigned(size)), 0)


def _unsigned_pick(pick: np.ufunc) -> Callable[[Array, Array], Array]:
    return lambda old, new: pick(bits_of(old), bits_of(new)).view(old.dtype)


_UPDATES: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "fadd": np.add,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "max": np.maximum,
    "min": np.minimum,
    "umax": _unsigned_pick(np.maximum),
    "umin": _unsigned_pick(np.minimum),
    "exch": lambda old, new: new,
}


def atomic_rmw(batch: Batch, op: Op, pointer: Value, value: Value, mask: Value | None = None) -> Value:
    live = None if mask is None else batch.defined(op, mask, "decides whether a lane is updated")
    return _atomic(batch, op, pointer, live, _UPDATES[op.keyword], value)


def atomic_cas(batch: Batch, op: Op, pointer: Value, expected: Value, value: Value) -> Value:
    def swap(old: Array, new: Array, compared: Array) -> Array:
        return np.where(bits_of(old) == bits_of(compared), new, old)

    return _atomic(batch, op, pointer, None, swap, value, expected)


def _atomic(
    batch: Batch, op: Op, pointer: Value, live: Array | None, update: Callable[..., Array], *operands: Value
) -> Value:
    shape, dtype, _ = op.types[-1]
    seen = np.zeros((len(batch.programs), *shape), dtype)
    for region, access in _accesses(batch, op, pointer, live, shape, "tt.atomic"):
        for runs in access.runs:
            memory, places = region.bytes.view(dtype), runs.starts
            values = [runs.part_of(access.table(data_of(operand)))[:, 0] for operand in operands]
            _note_atomic_causes(batch, op, region, access, runs, operands[0])
            if isinstance(update, np.ufunc) and op.results[0] in op.dead:
                update.at(memory, places, *values)
                continue
            old, waiting = np.empty(len(places), dtype), np.arange(len(places))
            while waiting.size:  # lanes that share an address take turns
                firsts = np.unique(places[waiting], return_index=True)[1]
                turn, waiting = waiting[firsts], np.delete(waiting, firsts)
                old[turn] = memory[places[turn]]
                memory[places[turn]] = update(old[turn], *(each[turn] for each in values))
            seen.reshape(-1)[runs.rows] = old
    return seen


def _note_atomic_causes(batch: Batch, op: Op, region: Region, access: Access, runs: Runs, value: Value) -> None:
    causes = runs.part_of(access.table(causes_of(value)))
    shadow, session = region.allocation.causes, batch.launch.session
    if shadow is not None and op.keyword != "exch" and session.checks("undefined"):
        before = runs.read(shadow.view(_unsigned(op.types[-1].dtype.itemsize))).astype(np.uint8)
        fresh = session.cause(f"memory of {region.name} that nothing wrote, updated at {op.source}")
        causes = np.maximum(causes, np.where(before == NEVER_WRITTEN, fresh, before))
    _note_causes(batch, op, region, access, runs, Undefined(causes, _spread(access, runs, causes)))


def _spread(access: Access, runs: Runs, causes: Array) -> Array:
    table = np.zeros((int(np.prod(access.shape)), 1), np.uint8)
    table[runs.rows] = causes
    return access.lanes(table)


def _accesses(
    batch: Batch, op: Op, value: Value, live: Array | None, block: tuple[int, ...], use: str
) -> Iterator[tuple[Region, Access]]:
    """The checked runs of an access, in each region that it touches."""
    if isinstance(value, Undefined):
        batch.defined(
            op, with_causes(value.data, value.causes * (True if live is None else live)), "is used as an address"
        )
    pointer: Pointer = data_of(value)
    size = pointer.dtype.itemsize
    for region, part, mask in (
        [(pointer.region, pointer, live)] if pointer.region else _located(batch, op, pointer, live)
    ):
        shared = batch.launch.checks_races and len(region.uses) > 1
        # What every program reads alike is read once.
        alike = use == "tt.load" and not shared and all(x is None or len(x) == 1 for x in (part.base, part.lanes, mask))
        shape = (1 if alike and len(op.operands) < 3 else len(batch.programs), *block)
        access = into_runs(part, mask, shape, single_lanes=use == "tt.atomic")
        for runs in access.runs:
            _check_bounds(batch, op, region, access, runs, size, use)
            if shared:
                _check_sharing(batch, op, region, access, runs, size, use)
        yield region, access


def _located(batch: Batch, op: Op, pointer: Pointer, live: Array | None) -> Iterator[tuple[Region, Pointer, Array]]:
    """Split absolute addresses among the tensors that hold them."""
    addresses = pointer.offsets()
    waiting = np.ones(addresses.shape, bool) & (True if live is None else live)
    addresses = np.broadcast_to(addresses, waiting.shape)
    if (addresses[waiting] % pointer.dtype.itemsize).any():
        message = f"a {pointer.dtype.itemsize}-byte access to an address that is not a multiple of that"
        raise EmulatorFinding("access", message, op.source)
    while waiting.any():
        address = int(addresses.flat[waiting.argmax()])
        region = batch.launch.region_at(address)
        if region is None:
            raise EmulatorFinding("access", f"the address {address:#x} lies in no tensor", op.source)
        here = waiting & (addresses >= region.origin) & (addresses < region.origin + region.allocation.size)
        offsets = (addresses - region.origin) // pointer.dtype.itemsize
        yield region, Pointer(region, pointer.dtype, offsets).at(offsets), here
        waiting = waiting & ~here


def _check_bounds(batch: Batch, op: Op, region: Region, access: Access, runs: Runs, size: int, use: str) -> None:
    low, high = -(-region.low // size), region.high // size
    if runs.starts.min() < low or runs.starts.max() > high - runs.length:
        run = int(((runs.starts < low) | (runs.starts > high - runs.length)).argmax())
        start = int(runs.starts[run])
        element = start if start < low else max(start, high)
        place = f"{low - element} before its start" if element < low else f"{element - high + 1} past its end"
        if low <= element + 2**32 < high:
            place += f": the offset {element + 2**32 - low} wrapped around in 32 bits"
    elif region.inside is not None and (gaps := ~runs.read(region.inside.view(_unsigned(size)))).any():
        run, lane = map(int, np.argwhere(gaps)[0])
        element, place = int(runs.starts[run]) + lane, "in a gap between the elements of that strided view"
    else:
        return
    program = batch.launch.program_name(int(access.programs(runs, batch.tags)[run, 0]))
    raise EmulatorFinding(
        "access", f"{program} {VERBS[use]} {region.name} at offset {element - low}, {place}", op.source
    )


def _check_sharing(batch: Batch, op: Op, region: Region, access: Access, runs: Runs, size: int, use: str) -> None:
    """Two programs may make only the same kind of access to one element."""
    mine = access.programs(runs, batch.tags)
    for other_use in VERBS:
        if other_use != use and region.was_used(other_use, size):
            others = runs.read(region.programs(other_use, size))
            _report_race(batch, op, region, runs, (others != 0) & (others != mine), mine, others, other_use)
    if use != "tt.store":
        users = region.programs(use, size)
        before = runs.read(users)
        runs.write(users, mine)
        several = ((before != 0) & (before != mine)) | (runs.read(users) != mine)
        users[(runs.starts[:, None] + np.arange(runs.length))[several] if several.any() else []] = SEVERAL


def _report_race(
    batch: Batch, op: Op, region: Region, runs: Runs, clash: Array, mine: Array, others: Array, other_use: str
) -> None:
    if not clash.any():
        return
    run, lane = np.argwhere(clash)[0]
    offset = runs.starts[run] + lane - region.low // op.types[0].dtype.itemsize
    name = batch.launch.program_name
    other = "another program" if others[run, lane] == SEVERAL else name(int(others[run, lane]))
    verb = VERBS.get(op.name, VERBS["tt.atomic"])
    message = (
        f"a race: {name(int(mine[run, 0]))} {verb} {region.name} at offset {offset}, and {other} {VERBS[other_use]} it"
    )
    raise EmulatorFinding("race", message, op.source)
