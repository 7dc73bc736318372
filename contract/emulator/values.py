"""Values in flight. Axis 0 of every array is the program; an axis of length 1 stands for a repeat."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tf_contract.formats import Array

if TYPE_CHECKING:
    from tf_contract.emulator.regions import Region


@dataclass(slots=True)
class Pointer:
    """Addresses, as `base + lanes` elements into a region, or as absolute bytes where the region is not known.

    `lanes` holds what varies along the last axis. Keeping it apart shows contiguous rows without adding the two up.
    """

    region: Region | None
    dtype: np.dtype[Any]
    base: Array
    lanes: Array | None = None

    def offsets(self) -> Array:
        return self.base if self.lanes is None else self.base + self.lanes

    def addresses(self) -> Array:
        return self.offsets() if self.region is None else self.offsets() * self.dtype.itemsize + self.region.origin

    def plus(self, offset: Array) -> Pointer:
        if self.region is None:
            offset = offset.astype(np.int64) * self.dtype.itemsize
        if offset.ndim == 1 or offset.shape[-1] == 1:
            return Pointer(self.region, self.dtype, self.base + offset, self.lanes)
        lanes = offset if self.lanes is None else np.add(self.lanes, offset, dtype=np.int64)
        return Pointer(self.region, self.dtype, self.base, lanes)

    def at(self, offsets: Array) -> Pointer:
        if offsets.ndim == 1 or offsets.shape[-1] == 1:
            return Pointer(self.region, self.dtype, offsets)
        return Pointer(self.region, self.dtype, np.zeros((1,) * offsets.ndim, np.int64), offsets)

    def anywhere(self) -> Pointer:
        return Pointer(None, self.dtype, self.base).at(self.addresses())


@dataclass(slots=True)
class Undefined:
    """A value with undefined lanes. `causes` is 0 where a lane is defined, and else says where it came from."""

    data: Array | Pointer
    causes: Array


Value: TypeAlias = Array | Pointer | Undefined
SMALL = 4096  # elements
DEFINED = np.zeros(1, np.uint8)


def data_of(value: Value) -> Any:
    return value.data if isinstance(value, Undefined) else value


def causes_of(value: Value) -> Array:
    if isinstance(value, Undefined):
        return value.causes
    return DEFINED.reshape((1,) * (value.base if isinstance(value, Pointer) else value).ndim)


def with_causes(data: Array | Pointer, causes: Array) -> Value:
    return Undefined(data, causes) if np.count_nonzero(causes) else data


def worst_of(data: Array | Pointer, causes: Iterable[Array | None]) -> Value:
    """`data`, undefined wherever any of `causes` says so."""
    given = [each for each in causes if each is not None]
    return with_causes(data, reduce(np.maximum, given)) if given else data


def combine(function: Callable[..., Array], *values: Value) -> Value:
    """Apply a function that only moves or picks elements, and so applies to addresses and causes alike."""
    if any(isinstance(value, Undefined) for value in values):
        data = data_of(combine(function, *map(data_of, values)))
        return with_causes(data, function(*map(causes_of, values)))
    if not isinstance(values[0], Pointer):
        return function(*values)
    pointers: list[Pointer] = list(map(data_of, values))
    if any(pointer.region is not pointers[0].region for pointer in pointers):
        pointers = [pointer.anywhere() for pointer in pointers]
    return pointers[0].at(function(*(pointer.offsets() for pointer in pointers)))


def take(value: Value, programs: Array) -> Value:
    """The part of `value` that belongs to some programs of the batch."""
    if isinstance(value, Undefined):
        return with_causes(data_of(take(value.data, programs)), data_of(take(value.causes, programs)))
    if isinstance(value, Pointer):
        lanes = None if value.lanes is None else data_of(take(value.lanes, programs))
        return Pointer(value.region, value.dtype, data_of(take(value.base, programs)), lanes)
    return value if len(value) == 1 else value[programs]


def merge(parts: Sequence[tuple[Array, Sequence[Value]]]) -> list[Value]:
    """Put the results of programs that took different paths back into one batch."""
    indices = [programs for programs, _ in parts]

    def scatter(*pieces: Array) -> Array:
        shape = np.broadcast_shapes(*(piece.shape[1:] for piece in pieces))
        whole = np.empty((sum(map(len, indices)), *shape), np.result_type(*pieces))
        for programs, piece in zip(indices, pieces, strict=True):
            whole[programs] = piece
        return whole

    return [combine(scatter, *pieces) for pieces in zip(*(values for _, values in parts), strict=True)]


def expanded(array: Array, shape: tuple[int, ...]) -> Array:
    """`array` with its repeats within a program spelt out."""
    return spelt_out(array, (len(array), *shape))


def spelt_out(array: Array, shape: tuple[int, ...]) -> Array:
    """`np.broadcast_to`, which takes several times as long as copying a small array."""
    if array.shape == shape:
        return array
    if math.prod(shape) > SMALL:
        return np.broadcast_to(array, shape)
    whole = np.empty(shape, array.dtype)
    whole[...] = array
    return whole
