"""Reductions, scans, histograms and products: the operations that combine many lanes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tf_contract.emulator import tensorcore
from tf_contract.emulator.floats import has_doubtful_zero
from tf_contract.emulator.ir import Op
from tf_contract.emulator.values import Undefined, Value, causes_of, data_of, expanded, with_causes
from tf_contract.formats import Array

if TYPE_CHECKING:
    from tf_contract.emulator.machine import Batch

_UFUNCS: dict[str, np.ufunc] = {
    "arith.addf": np.add,
    "arith.addi": np.add,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
}


def _ufunc_of(op: Op) -> np.ufunc | None:
    """NumPy's own version of the combiner, if that is a single plain operation."""
    block = op.regions[0][0]
    plain = len(block.ops) == 2 and sorted(block.ops[0].operands) == sorted(block.arguments)
    return _UFUNCS.get(block.ops[0].name) if plain and op.types[0].dtype.itemsize >= 4 else None


def _operands(op: Op, values: Sequence[Value]) -> tuple[int, list[Array]]:
    arrays = np.broadcast_arrays(*(expanded(data_of(value), op.types[0].shape) for value in values))
    return int(op.attribute("axis")) + 1, list(arrays)


def _spreading(results: Sequence[Array], values: Sequence[Value], spread: Callable[[Array], Array]) -> list[Value]:
    causes = [spread(value.causes) for value in values if isinstance(value, Undefined)]
    return [
        with_causes(result, np.max(np.broadcast_arrays(*causes), axis=0)) if causes else result for result in results
    ]


def reduce(batch: Batch, op: Op, *values: Value) -> list[Value]:
    axis, arrays = _operands(op, values)
    ufunc = _ufunc_of(op)
    results = None if ufunc is None else [ufunc.reduce(arrays[0], axis, dtype=arrays[0].dtype)]
    if results and ufunc is not np.add and results[0].dtype.kind == "f":
        results = None if has_doubtful_zero(results[0], ufunc in (np.fmax, np.maximum)) else results
    if results is None:
        # Halves are combined as across a warp's lanes, so a combiner that is not commutative shows it.
        arrays = [np.moveaxis(array, axis, -1) for array in arrays]
        while (half := arrays[0].shape[-1] // 2) > 0:
            arrays = batch.apply(op, *(x[..., :half] for x in arrays), *(x[..., half:] for x in arrays))
        results = [array[..., 0] for array in arrays]
    return _spreading(results, values, lambda causes: causes.max(axis=axis))


def scan(batch: Batch, op: Op, *values: Value) -> list[Value]:
    axis, arrays = _operands(op, values)
    order = slice(None, None, -1 if op.attribute("reverse") == "true" else 1)

    def along_last(array: Array) -> Array:
        return np.moveaxis(array, axis, -1)[..., order]

    def back(array: Array) -> Array:
        return np.moveaxis(array[..., order], -1, axis)

    arrays = list(map(along_last, arrays))
    for level in range(int(math.log2(arrays[0].shape[-1]))):
        step = 2**level
        later = batch.apply(op, *(x[..., :-step] for x in arrays), *(x[..., step:] for x in arrays))
        arrays = [
            np.concatenate([np.broadcast_to(x[..., :step], (*new.shape[:-1], step)), new], axis=-1)
            for x, new in zip(arrays, later, strict=True)
        ]
    return _spreading(list(map(back, arrays)), values, lambda x: back(np.maximum.accumulate(along_last(x), axis=-1)))


def map_elementwise(batch: Batch, op: Op, *values: Value) -> list[Value]:
    arrays = np.broadcast_arrays(*(expanded(data_of(value), op.types[0].shape) for value in values))
    pack = int(op.attribute("pack", "1"))
    parts = batch.apply(op, *(array[..., lane::pack] for array in arrays for lane in range(pack)))
    joined = [np.stack(parts[start : start + pack], axis=-1) for start in range(0, len(parts), pack)]
    return _spreading([array.reshape(len(array), *op.types[0].shape) for array in joined], values, lambda x: x)


def histogram(batch: Batch, op: Op, value: Value, mask: Value | None = None) -> Value:
    (bins,) = op.types[-1].shape
    live = True if mask is None else batch.defined(op, mask, "decides whether a lane is counted")
    values, live = np.broadcast_arrays(expanded(data_of(value), op.types[0].shape), live)
    places = (values + bins * np.arange(len(values))[:, None])[live & (values >= 0) & (values < bins)]
    counts = np.bincount(places, minlength=bins * len(values)).reshape(-1, bins).astype(np.int32)
    return with_causes(counts, (causes_of(value) * live).max(axis=1, keepdims=True))


def dot(batch: Batch, op: Op, a: Value, b: Value, c: Value) -> Value:
    product = tensorcore.dot(op, batch.launch.warps, data_of(a), data_of(b), data_of(c))
    if not any(isinstance(value, Undefined) for value in (a, b, c)):
        return product
    rows, columns = causes_of(a).max(axis=-1, keepdims=True), causes_of(b).max(axis=-2, keepdims=True)
    return with_causes(product, np.maximum(np.maximum(rows, columns), causes_of(c)))
