"""Compiling a launcher's launches for a chip that is not here, and running none of them.

The launcher is told that it is on that chip, so one that picks smaller tiles for a smaller chip is judged on those.
"""

import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import triton
from triton.backends import backends
from triton.backends.compiler import GPUTarget

from tf_contract.chips import CHIPS
from tf_contract.reports.record import ChipUse

REGISTER_FILE, MOST_THREADS, WARP = 65536, 1024, 32
_REAL_BACKEND = backends["nvidia"]


@cache
def _registers_and_spills(cubin: bytes) -> tuple[int, int]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    registers, stack = (max(map(int, re.findall(rf"\b{name}:(\d+)", usage))) for name in ("REG", "STACK"))
    return registers, stack


class _ChipDriver:
    """Triton itself compares shared memory and threads with the limits that a driver reports."""

    def __init__(self, chip: str, compiled: dict[str, ChipUse], emulator: Any) -> None:
        self.name, self.chip, self.compiled, self._emulator = chip, CHIPS[chip], compiled, emulator
        self.utils = self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._emulator, name)

    def get_current_device(self) -> int:
        return -self.chip.capability  # Triton keeps compiled kernels by device

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self.chip.capability, WARP)

    def get_device_properties(self, device: int) -> dict[str, int]:
        limits = {"max_shared_mem": self.chip.shared_bytes, "multiprocessor_count": self.chip.multiprocessors}
        return {**self._emulator.utils.get_device_properties(device), **limits}

    def load_binary(self, name: str, cubin: bytes, shared: int, device: int) -> tuple[None, bytes, int, int, int]:
        registers, spills = _registers_and_spills(cubin)
        threads = REGISTER_FILE // (-(-registers // 8) * 8 * WARP) * WARP
        return None, cubin, registers, spills // 4, min(threads, MOST_THREADS)

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        def note(x: int, y: int, z: int, stream: int, cubin: bytes, *_: Any) -> None:
            registers, spills = _registers_and_spills(cubin)
            use = ChipUse(self.name, 1, metadata.shared, registers, metadata.num_warps * WARP, spills)
            triton.runtime.driver.active.compiled[metadata.hash[:12]] = use

        return note


@contextmanager
def compiling_for(name: str, compiled: dict[str, ChipUse]) -> Iterator[None]:
    """For use inside an emulator's session. `compiled` receives what each launch needs."""
    chip, drivers = CHIPS[name], triton.runtime.driver
    major, minor = divmod(chip.capability, 10)
    properties = SimpleNamespace(**vars(torch.cuda.get_device_properties(0)))
    properties.major, properties.minor, properties.multi_processor_count = major, minor, chip.multiprocessors
    properties.shared_memory_per_block_optin = chip.shared_bytes
    properties.shared_memory_per_multiprocessor = chip.shared_bytes + 1024
    answers = {
        "get_device_properties": lambda *_, **__: properties,
        "get_device_capability": lambda *_, **__: (major, minor),
    }
    with (
        mock.patch.dict(backends, nvidia=_REAL_BACKEND),
        mock.patch.object(drivers, "_active", _ChipDriver(name, compiled, drivers.active)),
        mock.patch.multiple(torch.cuda, **answers),  # type: ignore[call-overload]
    ):
        yield
