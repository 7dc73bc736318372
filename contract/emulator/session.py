"""A stretch of code in which Triton launches are emulated, and what is remembered from one launch to the next."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ContextDecorator, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch

from tf_contract.emulator import backend, pretend_cuda
from tf_contract.emulator.causes import NEVER_WRITTEN, Causes, mark
from tf_contract.emulator.findings import EmulatorFinding, Unsupported
from tf_contract.emulator.launch import Launch
from tf_contract.emulator.patching import replaced
from tf_contract.emulator.regions import Allocation, View
from tf_contract.emulator.torch_operations import TorchOperations

OPTIONAL_CHECKS = ("race", "order", "undefined")
_innermost: dict[str, "Session"] = {}


@dataclass
class Session:
    skipped: frozenset[str] = frozenset()
    # The harness knows which tensors are inputs and outputs. It lets a launcher use all of its own allocations, and
    # looks for undefined values in the outputs afterwards instead of stopping at the store.
    in_harness: bool = False
    undefined_byte: int = 0  # fills undefined lanes
    backwards: bool = False  # runs the programs last to first
    sampled: bool = False  # runs only a few programs, to check their accesses
    last_atomic: str = ""
    _raised: Exception | None = None
    _allocations: WeakKeyDictionary[torch.UntypedStorage, Allocation] = field(default_factory=WeakKeyDictionary)
    _exposed: WeakValueDictionary[int, torch.Tensor] = field(default_factory=WeakValueDictionary)

    @cached_property
    def causes(self) -> Causes:
        return Causes(may_be_stored=self.in_harness)

    def checks(self, check: str) -> bool:
        return check not in self.skipped and not self.sampled

    def allocation(self, tensor: torch.Tensor) -> Allocation:
        storage = tensor.untyped_storage()
        known, span = self._allocations.get(storage), Allocation.span_of(storage)
        if known and (known.origin, known.size) == span:  # else it was resized
            return known
        whole = View(storage.data_ptr(), (storage.nbytes(),), (1,)) if self.in_harness else None
        known = self._allocations[storage] = Allocation(*span, whole)
        return known

    def declare(self, tensor: torch.Tensor) -> None:
        """Of its storage, a kernel may touch only this tensor."""
        self.allocation(tensor).declared = View.of(tensor)

    def mark_unwritten(self, tensor: torch.Tensor) -> None:
        if self.checks("undefined"):
            mark(self.allocation(tensor), View.of(tensor), NEVER_WRITTEN)

    def mark_written(self, tensor: torch.Tensor) -> None:
        if tensor.layout == torch.strided and tensor.untyped_storage() in self._allocations:
            mark(self.allocation(tensor), View.of(tensor), 0)

    def check_defined(self, name: str, tensor: torch.Tensor) -> None:
        """Raise if a kernel stored an undefined value in `tensor`."""
        self.causes.check_output(name, self.allocation(tensor), View.of(tensor))

    def tensors_around(self, address: int) -> Iterator[torch.Tensor]:
        """Tensors whose storage holds `address`: first those whose address was asked for, then any that is alive."""
        for objects in (self._exposed.values, gc.get_objects):
            for each in list(objects()):
                if type(each) in (torch.Tensor, torch.nn.Parameter) and each.is_cpu and torch._C._has_storage(each):
                    origin, size = Allocation.span_of(each.untyped_storage())
                    if origin <= address < origin + size:
                        yield each

    def raise_what_was_caught(self) -> None:
        """A launcher may catch an exception and fall back, but a GPU would have raised none."""
        if self._raised:
            raise self._raised

    def _launch(
        self, source: Any, metadata: Any, text: bytes, grid: tuple[int, ...], arguments: tuple[Any, ...]
    ) -> None:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            code = source.fn.fn.__code__
            try:
                module = backend.module_of(text, code.co_filename)
                Launch(self, module, metadata.num_warps, grid, backend.flat_arguments(source, arguments)).run()
            except (EmulatorFinding, Unsupported) as error:
                self._raised = self._raised or error
                raise
            except Exception as error:  # the emulator's own fault must not be blamed on the kernel
                place = f"{code.co_filename}:{code.co_firstlineno}"
                self._raised = Unsupported(f"the emulator failed on {source.name}: {error!r}", place)
                raise self._raised from error
            finally:
                self.causes.end_launch()

    @contextmanager
    def active(self) -> Iterator[None]:
        def expose(tensor: torch.Tensor) -> None:
            self._exposed[id(tensor)] = tensor

        tensors = pretend_cuda.CudaTensors(expose, moves_copy=not self.in_harness)
        with (
            replaced(_innermost, session=self),
            backend.installed(self._launch),
            pretend_cuda.pretending(tensors),
            TorchOperations(self, tensors),
        ):
            yield


class Emulation(ContextDecorator):
    """What `emulate` returns. It may be entered any number of times, even inside itself."""

    def __init__(self, skipped: frozenset[str]) -> None:
        self.skipped = skipped
        self._entered: list[AbstractContextManager[None]] = []

    def __enter__(self) -> None:
        outer = _innermost.get("session")
        if outer is None:
            context = Session(self.skipped).active()
        else:  # go on with what it knows of memory; a kernel under test cannot turn off the harness's checks
            context = replaced(vars(outer), skipped=outer.skipped if outer.in_harness else self.skipped)
        context.__enter__()
        self._entered.append(context)

    def __exit__(self, *raised: Any) -> None:
        self._entered.pop().__exit__(*raised)


def emulate(*, allow: Iterable[str] = ()) -> Emulation:
    """Run every Triton launch inside this block, or this decorated function, on the CPU as an H100 would.

    A fault raises `EmulatorFinding`, and what cannot be run raises `Unsupported`. `allow` turns off any of the checks
    "race", "order" and "undefined", for kernels that mean to do such things.
    """
    skipped = frozenset([allow] if isinstance(allow, str) else allow)
    if stray := skipped.difference(OPTIONAL_CHECKS):
        raise ValueError(f"`allow` takes any of {', '.join(OPTIONAL_CHECKS)}, not {min(stray, key=str)!r}")
    return Emulation(skipped)
