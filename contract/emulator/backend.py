"""A Triton backend that stops at the first IR, and a driver that hands each launch to the emulator."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
import triton
from triton._C import libtriton
from triton.backends import Backend, backends
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend
from triton.runtime.autotuner import Autotuner
from triton.tools.tensor_descriptor import TensorDescriptor

from tf_contract.emulator.findings import Unsupported
from tf_contract.emulator.ir import Module, parse
from tf_contract.emulator.machine import prepare
from tf_contract.emulator.patching import replaced

H100 = GPUTarget("cuda", 90, 32)
MULTIPROCESSORS = 132
SHARED_MEMORY = 232448
NO_DEVICE = -1  # keeps emulated kernels apart from those compiled for a real GPU
_WITHOUT_TMA = 80  # for such a chip, Triton rewrites tensor descriptors into plain loads and stores

OnLaunch = Callable[[Any, Any, bytes, tuple[int, int, int], tuple[Any, ...]], None]


class EmulatorBackend(CUDABackend):
    def __init__(self, target: GPUTarget) -> None:
        super().__init__(target)
        self.binary_ext = "ttir"

    @staticmethod
    def parse_attr(description: str) -> list[Any]:
        return []  # alignment changes nothing in this IR, so one compilation serves every alignment

    def parse_options(self, options: dict[str, Any]) -> Any:
        # Fusion happens in a later stage; naming it spares Triton's warning that its default will change.
        return super().parse_options({"enable_fp_fusion": True} | options)

    def add_stages(self, stages: dict[str, Any], options: Any, language: Any) -> None:
        if language.name != "TRITON":
            raise Unsupported(f"the emulator cannot run {language.name.title()} kernels")

        def make_ttir(module: Any, metadata: dict[str, Any]) -> Any:
            module = self.make_ttir(module, metadata, options, _WITHOUT_TMA)
            hoisting = libtriton.ir.pass_manager(module.context)
            libtriton.passes.common.add_licm(hoisting)  # half of a typical loop's operations never change
            hoisting.run(module, "hoist")
            metadata.update(name=module.get_entry_func_name(), shared=1)  # not 0: launchers divide by it
            return module

        stages["ttir"] = make_ttir

    def pack_metadata(self, metadata: Any) -> tuple[()]:
        return ()

    def hash(self) -> str:
        return "tf-contract-emulator-3"


@lru_cache(maxsize=512)
def module_of(text: bytes, file: str) -> Module:
    return prepare(parse(text.decode(), file))


class EmulatorDriver:
    utils = SimpleNamespace(
        # With no module, Triton has nothing to unload through the real driver when a kernel is collected.
        load_binary=lambda name, text, shared, device: (None, text, 32, 0, 1024),
        get_device_properties=lambda device: {
            "max_shared_mem": SHARED_MEMORY,
            "max_num_regs": 65536,
            "multiprocessor_count": MULTIPROCESSORS,
            "warpSize": 32,
        },
    )

    def __init__(self, on_launch: OnLaunch) -> None:
        self.on_launch = on_launch

    def get_current_device(self) -> int:
        return NO_DEVICE

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return H100

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", 0)

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_benchmarker(self) -> Callable[..., list[float]]:
        return run_once

    def get_empty_cache_for_benchmark(self) -> NoReturn:
        raise Unsupported("the emulator cannot time a kernel")

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        def launch(x: int, y: int, z: int, stream: int, text: bytes, *rest: Any) -> None:
            # Triton keeps this function for good, so it must find the driver of the moment.
            triton.runtime.driver.active.on_launch(source, metadata, text, (x, y, z), rest[4:])

        return launch


def run_once(call: Callable[[], None], quantiles: list[float], **_: Any) -> list[float]:
    """Stands in for timing: the configuration runs, side effects and all, and all are equally fast."""
    call()
    return [1.0] * len(quantiles)


def flat_arguments(source: Any, arguments: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """The name and value of each parameter of the IR's function."""

    def flatten(name: str, kind: Any, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(kind, tuple):
            for each_kind, each in zip(kind, value, strict=True):
                yield from flatten(name, each_kind, each)
        elif isinstance(value, TensorDescriptor):
            layout = [*value.shape, *value.strides]
            flags = [
                value.padding == "nan",
                *([value.round_f32_to_tf32] if hasattr(value, "round_f32_to_tf32") else []),
            ]
            yield from ((name, part) for part in (value.base, *layout, *flags, *layout))
        elif kind != "constexpr":
            yield name, value.base if isinstance(value, triton.runtime.jit.TensorWrapper) else value

    for (name, kind), value in zip(source.signature.items(), arguments, strict=True):
        yield from flatten(name, kind, value)


def _untimed(real_run: Callable[..., Any]) -> Callable[..., Any]:
    """`Autotuner.run`, such that no choice made without a clock is kept for a real GPU."""
    choices: dict[Any, dict[Any, Any]] = defaultdict(dict)

    def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        with replaced(vars(tuner), cache=choices[tuner], do_bench=run_once, cache_results=False):
            return real_run(tuner, *args, **kwargs)

    return run


@contextmanager
def installed(on_launch: OnLaunch) -> Iterator[None]:
    if triton.knobs.runtime.interpret:
        raise Unsupported("TRITON_INTERPRET is set, so kernels would bypass the emulator and its checks: unset it")
    real_run = Autotuner.run
    Autotuner.run = _untimed(real_run)
    try:
        with (
            replaced(backends, nvidia=Backend(EmulatorBackend, backends["nvidia"].driver)),
            replaced(vars(triton.runtime.driver), _active=EmulatorDriver(on_launch)),
        ):
            yield
    finally:
        Autotuner.run = real_run
