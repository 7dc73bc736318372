"""Reductions, scans, histograms and products: the operations that combine many lanes."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tf_contract.emulator import tensorcore
from tf_contract.emulator.floats import has_doubtful_zero
from tf_contract.emulator.ir import Op
from tf_contract.emulator.values import Undefined, Value, causes_of, data_of, expanded, with_causes, worst_of
from tf_contract.formats import Array

if TYPE_CHECKING:
    from tf_contract.emulator.machine import Batch

_UFUNCS: dict[str, np.ufunc] = {
    "addf": np.add,
    "addi": np.add,
    "maxnumf": np.fmax,
    "minnumf": np.fmin,
    "maximumf": np.maximum,
    "minimumf": np.minimum,
    "maxsi": np.maximum,
    "minsi": np.minimum,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
}
# The combiners of `tl.argmax` and `tl.argmin`, as `_formula` spells them, with the comparison left open.
_PICKS_FIRST = re.compile(
    r"select\((?P<wins>ori\(cmp[fi] [os](?P<relation>gt|lt)\(0,2\),"
    r"andi\(cmp[fi] o?eq\(0,2\),cmpi slt\(1,3\)\)\)),0,2\) "
    r"select\((?P=wins),1,3\)"
)
Shortcut = Callable[[int, Sequence[Array]], list[Array] | None]


def _formula(op: Op) -> str:
    """What a combiner returns, in terms of the positions of its arguments."""
    block = op.regions[0][0]
    terms = {name: str(position) for position, name in enumerate(block.arguments)}
    for step in block.ops[:-1]:
        name = step.name.removeprefix("arith.") + (f" {step.keyword}" if ".cmp" in step.name else "")
        term = f"{name}({','.join(terms.get(operand, '?') for operand in step.operands)})"
        terms |= dict.fromkeys(step.results, term[:200])
    return " ".join(terms.get(name, "?") for name in block.ops[-1].operands)


def _by_ufunc(ufunc: np.ufunc, axis: int, arrays: Sequence[Array]) -> list[Array] | None:
    start: dict[str, Any] = {"initial": -0.0} if ufunc is np.add else {}  # from +0, a sum of -0 would lose its sign
    result = ufunc.reduce(arrays[0], axis, dtype=arrays[0].dtype, **start)
    picks = ufunc is not np.add and result.dtype.kind == "f"
    return None if picks and has_doubtful_zero(result, ufunc in (np.fmax, np.maximum)) else [result]


def _by_position(find: Callable[..., Array], axis: int, arrays: Sequence[Array]) -> list[Array] | None:
    values, ids = arrays
    if ids.size != ids.shape[axis] or np.count_nonzero(ids.ravel() != np.arange(ids.size)):
        return None
    places = find(values, axis=axis, keepdims=True)
    best = np.take_along_axis(values, places, axis).squeeze(axis)
    # With a NaN, the answer depends on the order of combining.
    return None if np.count_nonzero(best != best) else [best, places.squeeze(axis).astype(ids.dtype)]


@lru_cache(maxsize=1024)
def _shortcut(op: Op) -> Shortcut:
    """NumPy's own version of a well-known combiner. It gives `None` where it might answer differently."""
    formula = _formula(op)
    if op.types[0].dtype.itemsize >= 4:
        if (plain := re.fullmatch(r"(\w+)\((0,1|1,0)\)", formula)) and plain[1] in _UFUNCS:
            return partial(_by_ufunc, _UFUNCS[plain[1]])
        if picks := _PICKS_FIRST.fullmatch(formula):
            return partial(_by_position, np.argmax if picks["relation"] == "gt" else np.argmin)
    return lambda axis, arrays: None


def _operands(op: Op, values: Sequence[Value]) -> list[Array]:
    return [expanded(data_of(value), op.types[0].shape) for value in values]


def _spreading(results: Sequence[Array], values: Sequence[Value], spread: Callable[[Array], Array]) -> list[Value]:
    causes = [spread(value.causes) for value in values if isinstance(value, Undefined)]
    return [worst_of(result, causes) for result in results]


def reduce(batch: Batch, op: Op, *values: Value) -> list[Value]:
    axis, arrays = op.axis, _operands(op, values)
    results = _shortcut(op)(axis, arrays)
    if results is None:
        # Halves are combined as across a warp's lanes, so a combiner that is not commutative shows it.
        arrays = [np.moveaxis(array, axis, -1) for array in np.broadcast_arrays(*arrays)]
        while (half := arrays[0].shape[-1] // 2) > 0:
            arrays = batch.apply(op, *(x[..., :half] for x in arrays), *(x[..., half:] for x in arrays))
        results = [array[..., 0] for array in arrays]
    return _spreading(results, values, lambda causes: causes.max(axis=axis))


def scan(batch: Batch, op: Op, *values: Value) -> list[Value]:
    axis, arrays = op.axis, list(np.broadcast_arrays(*_operands(op, values)))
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
    arrays = np.broadcast_arrays(*_operands(op, values))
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
    return _spreading_across(product, [(a, -1), (b, -2)], c)


def scaled_dot(batch: Batch, op: Op, *values: Value) -> Value:
    product = tensorcore.scaled_dot(op, batch.launch.warps, *map(data_of, values))
    split = 2 if " scale %" in op.text.partition(",")[0] else 1
    b, *b_scales, c = values[split:]
    by_column = [with_causes(data_of(x).swapaxes(-1, -2), causes_of(x).swapaxes(-1, -2)) for x in b_scales]
    return _spreading_across(product, [(x, -1) for x in values[:split]] + [(x, -2) for x in (b, *by_column)], c)


def _spreading_across(product: Array, factors: Sequence[tuple[Value, int]], c: Value) -> Value:
    """An undefined value spoils a whole row or column of a product. Each factor comes with the axis that is summed."""
    spoiled = [x.causes.max(axis=axis, keepdims=True) for x, axis in factors if isinstance(x, Undefined)]
    return worst_of(product, [*spoiled, causes_of(c)]) if spoiled or isinstance(c, Undefined) else product
