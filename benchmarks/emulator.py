"""Times the emulator, with all of its checks on, against `TRITON_INTERPRET=1`: `python -m benchmarks.emulator`."""

import os
import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from multiprocessing import get_context
from typing import NamedTuple

import torch
import triton

import tf_contract as tc
from benchmarks import emulator_kernels as kernels

LEAST_MEAN = 20
LEAST_SECONDS = 1.0  # of calls to each entry
LEAST_CALLS = 2


class Entry(NamedTuple):
    kernel: Callable[..., torch.Tensor]
    dtype: torch.dtype
    shapes: list[tuple[int, int]]
    least_ratio: float = 1

    @property
    def name(self) -> str:
        sizes = " @ ".join(f"{rows}x{columns}" for rows, columns in self.shapes)
        return f"{self.kernel.__name__} {sizes} {str(self.dtype).removeprefix('torch.')}"

    def call(self) -> Callable[[], torch.Tensor]:
        torch.manual_seed(0)
        return partial(self.kernel, *(torch.randn(shape).to(self.dtype) for shape in self.shapes))


ROW_KERNELS = {kernels.quantize: torch.bfloat16, kernels.softmax: torch.float32, kernels.argmax: torch.float32}
ENTRIES = [
    *(Entry(kernel, dtype, [shape]) for kernel, dtype in ROW_KERNELS.items() for shape in [(64, 500), (1024, 8000)]),
    # Gaussian operands need the bit-exact model of the tensor cores, which the interpreter does not have.
    *(Entry(kernels.matmul, torch.float16, [(size, size)] * 2, 1 / 3) for size in (128, 512)),
]


def cpu_seconds(call: Callable[[], object]) -> float:
    call()  # compiles
    times: list[float] = []
    while len(times) < LEAST_CALLS or sum(times) < LEAST_SECONDS:
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return statistics.median(times)


def time_entries() -> list[float]:
    with nullcontext() if triton.knobs.runtime.interpret else tc.emulate():
        return [cpu_seconds(entry.call()) for entry in ENTRIES]


def in_new_process(*, interpret: bool) -> list[float]:
    """Triton reads its variable as it is imported. Idle threads of a pool spin, which would count as CPU time."""
    os.environ.update(TRITON_INTERPRET=str(int(interpret)), OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(time_entries).result()


def working_memory(rows: int) -> float:
    """The most MiB that one launch of softmax holds, besides its tensors."""
    x, out = torch.randn(rows, 1000), torch.zeros(rows, 1000)
    with tc.emulate():
        kernels._softmax[(1,)](x, out, 1000, 1024)
        tracemalloc.start()
        kernels._softmax[(rows,)](x, out, 1000, 1024)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def main() -> int:
    print(f"Triton {triton.__version__}; median CPU time of a call, on one thread\n")
    print("| Kernel | Interpreter (ms) | Emulator (ms) | Ratio |\n|---|--:|--:|--:|")
    ratios = []
    for entry, theirs, ours in zip(
        ENTRIES, in_new_process(interpret=True), in_new_process(interpret=False), strict=True
    ):
        ratios.append(theirs / ours)
        print(f"| {entry.name} | {theirs * 1e3:.1f} | {ours * 1e3:.2f} | {ratios[-1]:.1f}x |")
    mean, small, large = statistics.geometric_mean(ratios), working_memory(4000), working_memory(40000)
    print(f"| geometric mean | | | {mean:.1f}x |\n")
    print(f"Working memory of softmax: {small:.1f} MiB for 4,000 programs, {large:.1f} MiB for 40,000")
    fast = mean >= LEAST_MEAN and all(ratio >= entry.least_ratio for entry, ratio in zip(ENTRIES, ratios, strict=True))
    return int(not fast or large > 1.5 * small)


if __name__ == "__main__":
    sys.exit(main())
