"""The faults of streams and graph capture that show in a launcher's Python, and so on the emulator too.

Finding none proves little, so such a case still counts as not run.
"""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from tf_contract.emulator.pretend_cuda import Ordering
from tf_contract.errors import Broken, line_among
from tf_contract.reports.record import Finding

CURRENT_STREAM = "work goes to the caller's current stream"
CAPTURABLE = "after one warm call, the work can be captured in a CUDA graph"
# The host needs these results, or needs their size, before it can go on.
_WAITING = {"item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
_WAITING |= {"nonzero", "argwhere", "unique", "masked_select"}


class _Watch(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.wait: Finding | None = None
        self._on_host: Any = WeakIdKeyDictionary()

    def note_wait(self, what: str) -> None:
        source = line_among(traceback.extract_stack())
        self.wait = self.wait or Finding(
            "not capturable", CAPTURABLE, f"{what} makes the host wait for the GPU", source=source
        )

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        leaves = tree_leaves((args, kwargs))
        on_gpu = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf not in self._on_host]
        devices = {str(leaf)[:3] for leaf in leaves if isinstance(leaf, torch.device | str)}
        to_gpu = "cud" in devices or name == "cuda" or type(kwargs.get("device")) is int
        if on_gpu and (name in _WAITING or (name == "to" and "cpu" in devices)):
            self.note_wait(f"`{name}`")
        elif name == "__getitem__" and any(mask.dtype == torch.bool and mask.ndim for mask in on_gpu[1:]):
            self.note_wait("indexing with a mask")
        elif to_gpu and not on_gpu and name in ("tensor", "as_tensor", "to", "cuda") and not kwargs.get("non_blocking"):
            self.note_wait("copying from the host")
        result = func(*args, **kwargs)
        if isinstance(result, torch.Tensor) and not to_gpu and (not on_gpu or name == "cpu"):
            self._on_host[result] = True
        elif isinstance(result, torch.Tensor):
            self._on_host.pop(result, None)
        return result


@contextmanager
def watching(*, capturing: bool) -> Iterator[None]:
    """For use inside an emulator's session. Raises `Broken` at the end, where no launcher can catch it."""
    watch, current = _Watch(), Ordering()
    switches: list[str] = []
    orderings: list[object] = []

    def switch(stream: Any) -> nullcontext[None]:
        if stream is not None and stream is not current:
            switches.append(line_among(traceback.extract_stack()))
        return nullcontext()

    def synchronize(*_: Any, **__: Any) -> None:
        orderings.append(None)
        watch.note_wait("`synchronize`")

    def wait(self: Ordering, other: object = None) -> None:
        orderings.append(other)

    answers = {"current_stream": lambda *_, **__: current, "is_current_stream_capturing": lambda: capturing}
    with (
        mock.patch.multiple(torch.cuda, stream=switch, synchronize=synchronize, **answers),  # type: ignore[call-overload]
        mock.patch.multiple(Ordering, synchronize=synchronize, wait_stream=wait, wait_event=wait, wait=wait),
        watch,
    ):
        yield
    # Another stream must wait for the caller's before it starts, and be waited for afterwards.
    if switches and len(orderings) < 2:
        detail = "it uses another stream, which it does not order both after and before the caller's"
        raise Broken(Finding("wrong result", CURRENT_STREAM, detail, source=switches[0]))
    if capturing and watch.wait:
        raise Broken(watch.wait)
