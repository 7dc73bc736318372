"""Timing functions on a GPU, over inputs that are never in its cache."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

ROUNDS = 9
MOST_CALLS = 128
PASS_SECONDS = 0.004  # long enough to hide the first launch and the last wait


class Contender(NamedTuple):
    call: Callable[..., Any]
    argument_sets: Sequence[tuple[Any, ...]]


Pass = Callable[[], float]  # makes a run of calls, and returns the seconds that one took


def beyond_cache() -> int:
    """A number of bytes that pushes everything else out of the cache."""
    return 4 * torch.cuda.get_device_properties().L2_cache_size


def _rotation(contender: Contender) -> tuple[Callable[[], None], int]:
    call, sets = contender
    # Results stay alive for a turn, or every call would write to the same cached block.
    results = [call(*arguments) for arguments in sets]

    def run(calls: int) -> None:
        for index in range(calls):
            turn = index % len(sets)
            results[turn] = call(*sets[turn])

    run(len(sets))
    calls = max(len(sets), min(int(PASS_SECONDS * len(sets) / _wall_seconds(lambda: run(len(sets)))), MOST_CALLS))
    return lambda: run(calls), calls


def _wall_seconds(work: Callable[[], None]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def plain_calls(contender: Contender) -> Pass:
    run, calls = _rotation(contender)
    return lambda: _wall_seconds(run) / calls


def graph_replay(contender: Contender) -> Pass:
    run, calls = _rotation(contender)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()

    def replay() -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3 / calls

    return replay


def microseconds(contenders: dict[str, Contender], method: Callable[[Contender], Pass]) -> dict[str, float]:
    """The median time of a call. Contenders take turns, so that all meet the same clocks and temperature."""
    passes = {name: method(contender) for name, contender in contenders.items()}
    sweeper = torch.zeros(beyond_cache() // 4, device="cuda")
    seconds: dict[str, list[float]] = {name: [] for name in passes}
    for _ in range(ROUNDS):
        for name, timed in passes.items():
            sweeper.sum()
            seconds[name].append(timed())
    return {name: statistics.median(times) * 1e6 for name, times in seconds.items()}


def copy_rate() -> float:
    """Bytes read plus bytes written in a microsecond, by a copy of 1 GiB."""
    source = torch.randn(2**28, device="cuda")
    copy = Contender(torch.Tensor.copy_, [(torch.empty_like(source), source)])
    return 2 * source.nbytes / microseconds({"copy": copy}, plain_calls)["copy"]
