"""Operations that move elements without computing. They apply to numbers, pointers and undefined lanes alike."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from tf_contract.emulator.ir import Op
from tf_contract.emulator.values import Value, causes_of, combine, data_of, expanded, worst_of
from tf_contract.formats import Array, bits_of


def _moving(factory: Callable[[Op], Callable[..., Array]]) -> Callable[[Op], Callable[..., Value]]:
    def make(op: Op) -> Callable[..., Value]:
        move = factory(op)
        if len(op.operands) == 1:
            return lambda value: move(value) if type(value) is np.ndarray else combine(move, value)
        return partial(combine, move)

    return make


def _splat(op: Op) -> Callable[[Array], Array]:
    shape = (-1, *(1,) * len(op.types[-1].shape))
    return lambda x: x.reshape(shape)


def _expand_dims(op: Op) -> Callable[[Array], Array]:
    index = (*(slice(None),) * op.axis, None)
    return lambda x: x[index]


def _reshape(op: Op) -> Callable[[Array], Array]:
    return lambda x: expanded(x, op.types[0].shape).reshape(len(x), *op.types[-1].shape)


def _trans(op: Op) -> Callable[[Array], Array]:
    order = [int(axis) + 1 for axis in re.findall(r"array<i32: ([\d, ]+)>", op.text)[0].split(",")]
    return lambda x: x.transpose(0, *order)


def _cat(op: Op) -> Callable[[Array, Array], Array]:
    return lambda *halves: np.concatenate(
        [expanded(x, op.types[0].shape) for x in np.broadcast_arrays(*halves)], axis=1
    )


def _join(a: Array, b: Array) -> Array:
    return np.stack([bits_of(x) for x in np.broadcast_arrays(a, b)], axis=-1).view(a.dtype)


def _split(op: Op) -> Callable[[Value], list[Value]]:
    return lambda pairs: [combine(lambda x: x[..., 0], pairs), combine(lambda x: x[..., -1], pairs)]


def _gather(op: Op) -> Callable[[Value, Value], Value]:
    axis, shape = op.axis, op.types[0].shape

    def gather(source: Value, indices: Value) -> Value:
        places = data_of(indices) % shape[axis - 1]
        picked = combine(lambda x: np.take_along_axis(expanded(x, shape), places, axis), source)
        return worst_of(data_of(picked), [causes_of(picked), causes_of(indices)])

    return gather


def _select(condition: Value, then: Value, otherwise: Value) -> Value:
    def pick(a: Array, b: Array) -> Array:
        chosen = data_of(condition)
        chosen = chosen.reshape(*chosen.shape, *(1,) * (a.ndim - chosen.ndim))
        if a.dtype != b.dtype:  # offsets of different widths
            return np.where(chosen, a, b)
        return np.where(chosen, bits_of(a), bits_of(b)).view(a.dtype)

    picked = combine(pick, then, otherwise)
    if isinstance(condition, np.ndarray):
        return picked
    doubt, causes = causes_of(condition), causes_of(picked)
    return worst_of(data_of(picked), [doubt.reshape(*doubt.shape, *(1,) * (causes.ndim - doubt.ndim)), causes])


def _make_range(op: Op) -> Callable[[], Array]:
    lanes = np.arange(int(op.attribute("start")), int(op.attribute("end")), dtype=np.int32)[None]
    return lambda: lanes


REARRANGEMENTS: dict[str, Callable[[Op], Callable[..., Value | list[Value]]]] = {
    "tt.make_range": _make_range,
    "tt.broadcast": lambda op: lambda x: x,
    "tt.splat": _moving(_splat),
    "tt.unsplat": _moving(lambda op: lambda x: x.reshape(-1)),
    "tt.expand_dims": _moving(_expand_dims),
    "tt.reshape": _moving(_reshape),
    "tt.trans": _moving(_trans),
    "tt.cat": _moving(_cat),
    "tt.join": _moving(lambda op: _join),
    "tt.split": _split,
    "tt.gather": _gather,
    "arith.select": lambda op: _select,
}
