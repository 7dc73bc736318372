"""Loads and stores."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tf_contract.emulator.accesses import accesses
from tf_contract.emulator.causes import in_each_byte
from tf_contract.emulator.ir import Op
from tf_contract.emulator.values import Undefined, Value, data_of, worst_of
from tf_contract.formats import Array, bits_of

if TYPE_CHECKING:
    from tf_contract.emulator.machine import Batch


def load(batch: Batch, op: Op, pointer: Value, mask: Value | None = None, other: Value | None = None) -> Value:
    launch, dtype = batch.launch, op.types[0].dtype
    session, tracks = launch.session, launch.tracks_undefined
    live: Any = None if mask is None else data_of(mask)
    causes: list[Array | None] = [mask.causes] if isinstance(mask, Undefined) else []
    result: Any = np.zeros(1, np.uint8)  # stays only until the first tensor is read
    if other is not None:
        result = bits_of(data_of(other))
        causes += [other.causes * ~live] if isinstance(other, Undefined) else []
    elif live is not None:
        result = in_each_byte(session.undefined_byte, dtype.itemsize).reshape((1,) * live.ndim)
        if tracks and np.count_nonzero(live) < live.size:
            causes += [~live * session.causes.number(f"a masked lane of the load at {op.source}, which has no `other`")]
    for access in accesses(batch, op, "load", pointer, live, alike=len(result) == 1):
        if launch.races.watches(access.region, "load") and not op.is_volatile:
            for runs in access.table.runs:
                launch.races.check(access, runs)
        result = access.table.gather(access.memory, result)
        if tracks:
            causes.append(session.causes.read(access))
    if op.is_volatile:
        launch.races.synchronize(batch)
    return worst_of(result.view(dtype), causes)


def store(batch: Batch, op: Op, pointer: Value, value: Value, mask: Value | None = None) -> None:
    launch = batch.launch
    live = None if mask is None else batch.defined(op, mask, "decides whether a lane is written")
    for access in accesses(batch, op, "store", pointer, live):
        launch.will_change(access.region)
        rows = access.table.rows(bits_of(data_of(value)))
        for runs in access.table.runs:
            values = runs.part_of(rows)
            if launch.races.enabled:
                launch.races.check(access, runs, values)
            runs.write(access.memory, values)
            launch.session.causes.write(access, runs, value.causes if isinstance(value, Undefined) else None)
