"""The memory that a launch may touch."""

import mmap
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from tf_contract.formats import Array

ALIGNMENT = 16
UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_MAP_NORESERVE = 0x4000
_SPARSE_FROM = 2**26


def sparse_zeros(size: int, sparse_from: int = _SPARSE_FROM) -> Array:
    """Zero bytes that take memory only where they are touched."""
    if size < sparse_from:
        return np.zeros(size, np.uint8)
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(pages, np.uint8)


class View(NamedTuple):
    """Where a tensor's elements lie: an address, then the shape and the strides in bytes."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def of(tensor: torch.Tensor) -> "View":
        size = tensor.element_size()
        return View(tensor.data_ptr(), (*tensor.shape, size), (*[stride * size for stride in tensor.stride()], 1))

    def pieces(self) -> tuple[int, list[tuple[int, int]]]:
        """The length of each unbroken piece, and the axes along which it repeats, as ascending (stride, length)."""
        piece, axes = int(0 not in self.shape), []
        for stride, length in sorted(zip(self.strides, self.shape, strict=True)) if piece else ():
            if stride <= piece:
                piece += (length - 1) * stride
            elif length > 1:
                axes.append((stride, length))
        return piece, axes

    @property
    def has_gaps(self) -> bool:
        return bool(self.pieces()[1])

    def within(self, shadow: Array, origin: int) -> Array:
        return as_strided(shadow[self.address - origin :], self.shape, self.strides)


@dataclass(eq=False)
class Allocation:
    """What outlives a launch, for one storage."""

    origin: int
    size: int
    declared: View | None = None  # the only part that belongs to the kernel
    causes: Array | None = None  # for each byte, 0 or why it is undefined

    @staticmethod
    def span_of(storage: torch.UntypedStorage) -> tuple[int, int]:
        origin, before = divmod(storage.data_ptr(), ALIGNMENT)
        return origin * ALIGNMENT, -(-(before + storage.nbytes()) // ALIGNMENT) * ALIGNMENT

    @cached_property
    def bytes(self) -> Array:
        interface = {"shape": (self.size,), "typestr": "|u1", "data": (self.origin or ALIGNMENT, False), "version": 3}
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    def causes_or_zeros(self) -> Array:
        if self.causes is None:
            self.causes = sparse_zeros(self.size)
        return self.causes


class Region:
    """One tensor during one launch. Offsets count from `origin`, and its bytes lie from `low` to `high`."""

    def __init__(self, name: str, allocation: Allocation, view: View) -> None:
        self.name, self.allocation, self.view, self.origin = name, allocation, view, allocation.origin
        self.piece, self.axes = view.pieces()
        self.low = view.address - self.origin if self.piece else 0
        self._interleaved, reach = False, self.piece
        for stride, length in self.axes:
            self._interleaved |= stride < reach
            reach += (length - 1) * stride
        self.high = self.low + reach

    def holds(self, starts: Array, length: int) -> Array:
        """Whether the `length` bytes from each of `starts` lie in one piece of the tensor."""
        inside = (starts >= self.low) & (starts <= self.high - length)
        rest = starts - self.low
        if self._interleaved:
            return inside & (rest + length <= self._piece_starts[self._piece_before(rest)] + self.piece)
        for stride, count in reversed(self.axes):
            index, rest = np.divmod(rest, stride)
            inside &= index < count
        return inside & (rest <= self.piece - length)

    def _piece_before(self, offsets: Array) -> Array:
        return np.searchsorted(self._piece_starts, offsets, side="right") - 1

    @cached_property
    def _piece_starts(self) -> Array:
        return np.unique(sum(np.ix_(*(stride * np.arange(length) for stride, length in self.axes))))
