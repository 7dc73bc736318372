"""Tensors set in poisoned memory, so that a stray read spoils the result and a stray write is seen."""

from typing import Any

import torch

from tf_contract.blocks import Flag, differs
from tf_contract.dispatch import EMPTY_OPS, Interceptor
from tf_contract.emulator.regions import View, sparse_zeros
from tf_contract.fence import fenced_bytes
from tf_contract.layouts import Placement, Shape

GUARD_BYTES = 4096
SPARSE_FROM = 2**26  # bytes, on the CPU: such a buffer is neither poisoned nor scanned
ZEROS_SPARSE_FROM = 2**18
SCAN_BYTES = 2**28


class Guarded:
    """One tensor. Its storage is exactly its own span, so a launcher sees nothing unusual."""

    def __init__(
        self,
        name: str,
        shape: Shape,
        dtype: torch.dtype,
        placement: Placement,
        device: torch.device,
        poison: int,
        layout: str = "dense",
    ) -> None:
        self.name, self.poison = name, poison
        size = placement.span(shape) * dtype.itemsize
        # Zeros come free from the system, where any other poison must be written.
        self.sparse = device.type == "cpu" and size >= (SPARSE_FROM if poison else ZEROS_SPARSE_FROM)
        # Against a fence the tensor's end is aligned, not its start, and launchers and Triton look at that.
        self.start = GUARD_BYTES + (-size % 16 if layout == "fenced-after" else 0)
        if self.sparse:
            self.buffer = torch.from_numpy(sparse_zeros(size + 2 * GUARD_BYTES))
        elif device.type == "cuda" and layout.startswith("fenced"):
            self.buffer = fenced_bytes(size + GUARD_BYTES, device).fill_(poison)
            self.start = 0 if layout == "fenced-before" else len(self.buffer) - size
        else:
            self.buffer = torch.full((size + 2 * GUARD_BYTES,), poison, dtype=torch.uint8, device=device)
        self.end = self.start + size
        storage = self.buffer.untyped_storage()[self.start : self.end]
        self.tensor = torch.empty(0, dtype=dtype, device=device)
        self.tensor.set_(storage, placement.offset if size else 0, shape, placement.strides)
        self._view = View.of(self.tensor)  # the kernel may reshape the tensor in place

    def spills(self) -> list[Flag]:
        """For each part of the memory around and between the elements, whether it was written."""
        if self.sparse:
            return []
        offset = self._view.address - self.buffer.data_ptr()
        if self._view.has_gaps and self.end > self.start:
            elements = self.buffer.as_strided(self._view.shape, self._view.strides, offset)
            kept = elements.clone()
            elements.fill_(self.poison)
            spilled = [differs(part, self.poison) for part in self.buffer.split(SCAN_BYTES)]
            elements.copy_(kept)
            return spilled
        before = self.buffer[: offset if self.end > self.start else self.start]
        return [differs(torch.cat([before, self.buffer[self.end :]]), self.poison)]


class GuardedAllocations(Interceptor):
    """Poisons and guards what a launcher gets from `torch.empty` and its kin."""

    def __init__(self, device: torch.device, poison: int) -> None:
        super().__init__()
        self.device, self.poison = device, poison
        self.made: list[Guarded] = []

    def intercept(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func not in EMPTY_OPS or kwargs.get("layout") not in (None, torch.strided):
            return func(*args, **kwargs)
        # Pages that nothing touches cost nothing, so the real call is the cheapest way to learn what was asked for.
        asked = func(*args, **kwargs)
        if asked.device != self.device or asked.numel() == 0:
            return asked
        shape, dtype, placement = tuple(asked.shape), asked.dtype, Placement(asked.stride())
        del asked
        name = f"the {list(shape)} tensor that the launcher allocated"
        self.made.append(Guarded(name, shape, dtype, placement, self.device, self.poison))
        return self.made[-1].tensor
