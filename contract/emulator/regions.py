"""The memory that a launch may touch, and what the emulator remembers about each byte of it."""

import mmap
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from tf_contract.formats import Array

ALIGNMENT = 16
NEVER_WRITTEN = 1  # the cause of undefined bytes fresh from `torch.empty`
_MAP_NORESERVE = 0x4000
_SPARSE_FROM = 2**26


def sparse_zeros(size: int) -> Array:
    """Zero bytes that take memory only where they are touched."""
    if size < _SPARSE_FROM:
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
        return View(tensor.data_ptr(), (*tensor.shape, size), (*(stride * size for stride in tensor.stride()), 1))

    @property
    def end(self) -> int:
        reach = sum((length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True))
        return self.address + reach + 1

    @property
    def has_gaps(self) -> bool:
        covered = 1
        for stride, length in sorted(zip(self.strides, self.shape, strict=True)):
            if length > 1 and stride > covered:
                return True
            covered += (length - 1) * stride
        return False

    def within(self, shadow: Array, origin: int) -> Array:
        return as_strided(shadow[self.address - origin :], self.shape, self.strides)


@dataclass
class Allocation:
    """What outlives a launch, for one storage."""

    origin: int
    size: int
    declared: View | None = None  # the only part that belongs to the kernel
    causes: Array | None = None  # for each byte, 0 or why it is undefined

    @staticmethod
    def of(storage: torch.UntypedStorage) -> "Allocation":
        origin = storage.data_ptr() // ALIGNMENT * ALIGNMENT
        return Allocation(origin, -((origin - storage.data_ptr() - storage.nbytes()) // ALIGNMENT) * ALIGNMENT)

    def causes_or_zeros(self) -> Array:
        if self.causes is None:
            self.causes = sparse_zeros(self.size)
        return self.causes


@dataclass(eq=False)
class Region:
    """One storage during one launch. Offsets count from `origin`, and only those from `low` to `high` may be used."""

    name: str
    allocation: Allocation
    views: list[View]
    uses: set[str] = field(default_factory=set)  # the kinds of access that the kernel may make
    _programs: dict[tuple[str, int], Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.origin, size = self.allocation.origin, self.allocation.size
        self.views = [view for view in self.views if 0 not in view.shape]
        self.low = min((view.address for view in self.views), default=self.origin) - self.origin
        self.high = max((view.end for view in self.views), default=self.origin) - self.origin
        interface = {"shape": (size,), "typestr": "|u1", "data": (self.origin or ALIGNMENT, False), "version": 3}
        self.bytes = np.asarray(SimpleNamespace(__array_interface__=interface))
        self.inside: Array | None = None  # for each byte, 0xFF if it belongs to a tensor; None if there are no gaps
        if len(set(self.views)) > 1 or any(view.has_gaps for view in self.views):
            self.inside = sparse_zeros(size)
            for view in self.views:
                view.within(self.inside, self.origin)[...] = 0xFF

    def programs(self, use: str, width: int) -> Array:
        """For each element, which program made this kind of access: 0 for none, -1 for several."""
        if (use, width) not in self._programs:
            self._programs[use, width] = sparse_zeros(self.allocation.size // width * 4).view(np.int32)
        return self._programs[use, width]

    def was_used(self, use: str, width: int) -> bool:
        return (use, width) in self._programs


def tensors_in(arguments: Iterable[Any]) -> Iterable[torch.Tensor]:
    for argument in arguments:
        if isinstance(argument, torch.Tensor):
            yield argument
        elif isinstance(argument, list | tuple):
            yield from tensors_in(argument)
