"""A stretch of code in which Triton launches are emulated, and what is remembered from one launch to the next."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import torch

from tf_contract.dispatch import EMPTY_OPS, Interceptor, bytes_of
from tf_contract.emulator import backend, cublas, pretend_cuda
from tf_contract.emulator.findings import EmulatorFinding, Unsupported
from tf_contract.emulator.launch import Launch
from tf_contract.emulator.regions import NEVER_WRITTEN, Allocation, View, tensors_in

OPTIONAL_CHECKS = ("race", "order", "undefined")
MOST_CAUSES = 256
MOST_SAMPLED_ELEMENTS = 2**22  # that a torch operation may work on


@dataclass
class Session:
    skipped: frozenset[str] = frozenset()
    # The harness knows which tensors are inputs and outputs. It lets a launcher use all of its own allocations, and
    # looks for undefined values in the outputs afterwards instead of stopping at the store.
    in_harness: bool = False
    undefined_byte: int = 0  # fills undefined lanes
    backwards: bool = False  # runs the programs last to first
    sampled: bool = False  # runs only a few programs, to check their accesses
    on_launch: Callable[[Any, Any, tuple[Any, ...]], None] | None = None
    last_atomic: str = ""
    causes: list[str] = field(default_factory=lambda: ["", "memory that nothing wrote"])
    _raised: Exception | None = None
    _stores: dict[int, str] = field(default_factory=dict)
    _allocations: WeakKeyDictionary[torch.UntypedStorage, Allocation] = field(default_factory=WeakKeyDictionary)
    _exposed: WeakValueDictionary[int, torch.Tensor] = field(default_factory=WeakValueDictionary)

    def checks(self, check: str) -> bool:
        return check not in self.skipped and not self.sampled

    def cause(self, description: str) -> np.uint8:
        if description not in self.causes and len(self.causes) < MOST_CAUSES:
            self.causes.append(description)
        return np.uint8(self.causes.index(description) if description in self.causes else NEVER_WRITTEN)

    def allocation(self, tensor: torch.Tensor) -> Allocation:
        storage = tensor.untyped_storage()
        known, now = self._allocations.get(storage), Allocation.of(storage)
        if known and (known.origin, known.size) == (now.origin, now.size):  # else it was resized
            return known
        if self.in_harness:
            now.declared = View(storage.data_ptr(), (storage.nbytes(),), (1,))
        self._allocations[storage] = now
        return now

    def declare(self, tensor: torch.Tensor) -> None:
        """Of its storage, a kernel may touch only this tensor."""
        self.allocation(tensor).declared = View.of(tensor)

    def mark_unwritten(self, tensor: torch.Tensor) -> None:
        if self.checks("undefined") and tensor.numel():
            allocation = self.allocation(tensor)
            View.of(tensor).within(allocation.causes_or_zeros(), allocation.origin)[...] = NEVER_WRITTEN

    def mark_written(self, tensor: torch.Tensor) -> None:
        allocation = self._allocations.get(tensor.untyped_storage())
        if allocation and allocation.causes is not None and tensor.numel():
            View.of(tensor).within(self.allocation(tensor).causes_or_zeros(), allocation.origin)[...] = 0

    def stored_undefined(self, cause: int, name: str, source: str) -> None:
        self._stores[cause] = source
        if not self.in_harness:
            raise EmulatorFinding(
                "undefined", f"an undefined value reaches {name}: it comes from {self.causes[cause]}", source
            )

    def check_defined(self, name: str, tensor: torch.Tensor) -> None:
        """Raise if a kernel stored an undefined value in `tensor`."""
        allocation = self.allocation(tensor)
        if self._stores and allocation.causes is not None and tensor.numel():
            cause = int(View.of(tensor).within(allocation.causes, allocation.origin).max())
            if cause in self._stores:
                message = f"an undefined value reaches {name}: it comes from {self.causes[cause]}"
                raise EmulatorFinding("undefined", message, self._stores[cause])

    def exposed_tensors(self) -> list[torch.Tensor]:
        return list(self._exposed.values())

    def raise_what_was_caught(self) -> None:
        """A launcher may catch an exception and fall back, but a GPU would have raised none."""
        if self._raised:
            raise self._raised

    def _launch(
        self, source: Any, metadata: Any, text: bytes, grid: tuple[int, ...], arguments: tuple[Any, ...]
    ) -> None:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            if self.on_launch:
                self.on_launch(source, metadata, arguments)
            try:
                module = backend.module_of(text, source.fn.fn.__code__.co_filename)
                Launch(self, module, metadata.num_warps, grid, list(backend.flat_arguments(source, arguments))).run()
            except (EmulatorFinding, Unsupported) as error:
                self._raised = self._raised or error
                raise
            except Exception as error:  # the emulator's own fault must not be blamed on the kernel
                self._raised = Unsupported(f"the emulator failed on {source.name}: {error!r}")
                raise self._raised from error

    @contextmanager
    def active(self) -> Iterator[None]:
        def expose(tensor: torch.Tensor) -> None:
            self._exposed[id(tensor)] = tensor

        with backend.installed(self._launch), pretend_cuda.pretending(expose), _TorchOperations(self):
            yield


class _TorchOperations(Interceptor):
    """Follows which memory torch has left unwritten."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session

    def intercept(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        session = self.session
        if func in EMPTY_OPS:
            tensor = func(*args, **kwargs)
            if tensor.is_cpu:
                if not session.in_harness:
                    bytes_of(tensor).fill_(0xFF)
                session.mark_unwritten(tensor)
            return tensor
        if session.sampled and not func.is_view and _is_large(func, [*args, *kwargs.values()]):
            raise Unsupported(f"{func} works on a whole huge tensor, so the case cannot be sampled")
        result = cublas.scaled_mm(*args, **kwargs) if func is cublas.SCALED_MM else func(*args, **kwargs)
        if func._schema.is_mutable:
            for position, parameter in enumerate(func._schema.arguments):
                if parameter.alias_info and parameter.alias_info.is_write:
                    for tensor in tensors_in([args[position] if position < len(args) else kwargs.get(parameter.name)]):
                        session.mark_written(tensor)
        return result


def _is_large(func: Any, arguments: list[Any]) -> bool:
    if any(tensor.numel() > MOST_SAMPLED_ELEMENTS for tensor in tensors_in(arguments)):
        return True
    # Small inputs can still make a huge result: `zeros`, or an outer product.
    lengths = [length for tensor in tensors_in(arguments) for length in tensor.shape]
    shapes = [value for value in arguments if isinstance(value, list) and all(type(each) is int for each in value)]
    outer = np.prod(sorted(lengths)[-2:], dtype=float) if len(list(tensors_in(arguments))) > 1 else 0
    return bool(max([outer / 16, *(np.prod(shape, dtype=float) for shape in shapes)]) > MOST_SAMPLED_ELEMENTS)


def emulate(*, allow: Iterable[str] = ()) -> AbstractContextManager[None]:
    """Run every Triton launch inside this block on the CPU, as an H100 would.

    A fault raises `EmulatorFinding`, and what cannot be run raises `Unsupported`. `allow` turns off any of the checks
    "race", "order" and "undefined", for kernels that mean to do such things.
    """
    skipped = frozenset([allow] if isinstance(allow, str) else allow)
    if stray := skipped.difference(OPTIONAL_CHECKS):
        raise ValueError(f"`allow` takes any of {', '.join(OPTIONAL_CHECKS)}, not {min(stray)!r}")
    return Session(skipped).active()
