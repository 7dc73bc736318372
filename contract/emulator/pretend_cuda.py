"""Making CPU tensors and `torch.cuda` answer as an H100 would, so that launchers written for CUDA run unchanged."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tf_contract.emulator.backend import MULTIPROCESSORS, SHARED_MEMORY

DEVICE = torch.device("cuda", 0)
CPU = torch.device("cpu")
PROPERTIES = SimpleNamespace(
    name="NVIDIA H100 (emulated)",
    major=9,
    minor=0,
    multi_processor_count=MULTIPROCESSORS,
    total_memory=80 * 2**30,
    L2_cache_size=50 * 2**20,
    warp_size=32,
    regs_per_multiprocessor=65536,
    max_threads_per_multi_processor=2048,
    shared_memory_per_block=48 * 1024,
    shared_memory_per_block_optin=SHARED_MEMORY,
    shared_memory_per_multiprocessor=SHARED_MEMORY + 1024,
)


class Ordering:
    """A stream or an event. Emulated work is over when its launch returns, so there is nothing to wait for."""

    cuda_stream = 0
    device = DEVICE

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def _done(self, *_: Any, **__: Any) -> "Ordering":
        return self

    synchronize = wait_stream = wait_event = record_event = record = wait = query = __enter__ = _done

    def __exit__(self, *_: object) -> None:
        pass


class _OnDevice(nullcontext[None]):
    def __init__(self, device: Any = None) -> None:
        super().__init__()


def _always(answer: Any) -> Callable[..., Any]:
    return lambda *_, **__: answer


_TORCH_CUDA: dict[str, Any] = {
    "is_available": _always(True),
    "device_count": _always(1),
    "current_device": _always(0),
    "get_device_properties": _always(PROPERTIES),
    "get_device_capability": _always((9, 0)),
    "get_device_name": _always(PROPERTIES.name),
    "is_bf16_supported": _always(True),
    "is_current_stream_capturing": _always(False),
    "mem_get_info": _always((PROPERTIES.total_memory,) * 2),
    **dict.fromkeys(("set_device", "synchronize", "empty_cache", "init"), _always(None)),
    **dict.fromkeys(("device", "device_of", "stream"), _OnDevice),
    **dict.fromkeys(("Stream", "Event", "current_stream", "default_stream"), Ordering),
}
_ANSWERS: dict[Any, Any] = {
    torch.Tensor.is_cuda.__get__: True,  # type: ignore[attr-defined]
    torch.Tensor.is_cpu.__get__: False,  # type: ignore[attr-defined]
    torch.Tensor.device.__get__: DEVICE,
    torch.Tensor.get_device: 0,
    torch.Tensor.record_stream: None,
}


def _names_cuda(value: Any) -> bool:
    return value.type == "cuda" if isinstance(value, torch.device) else isinstance(value, str) and value[:4] == "cuda"


class _CudaTensors(TorchFunctionMode):
    def __init__(self, on_address_taken: Callable[[torch.Tensor], None]) -> None:
        super().__init__()
        self.on_address_taken = on_address_taken

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _ANSWERS and args[0].is_cpu:
            return _ANSWERS[func]
        if func is torch.Tensor.data_ptr:
            self.on_address_taken(args[0])
        elif func is torch.Tensor.cuda or func is torch.Tensor.pin_memory:
            return args[0]
        elif func is torch.Tensor.to or func is torch._C._nn._parse_to:
            args = [CPU if _names_cuda(value) else value for value in args]
        if not kwargs:
            return func(*args)
        if _names_cuda(kwargs.get("device")) or type(kwargs.get("device")) is int:
            kwargs = {**kwargs, "device": CPU}
        return func(*args, **{name: value for name, value in kwargs.items() if name != "pin_memory"})


@contextmanager
def pretending(on_address_taken: Callable[[torch.Tensor], None]) -> Iterator[None]:
    namespace = vars(torch.cuda)
    real = {name: namespace[name] for name in _TORCH_CUDA}
    namespace.update(_TORCH_CUDA)
    try:
        with _CudaTensors(on_address_taken):
            yield
    finally:
        namespace.update(real)
