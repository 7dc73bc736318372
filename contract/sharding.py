"""Dealing a run's cases and controls out to machines, evenly and without any talk between them."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from tf_contract.planned import Case
from tf_contract.reports.record import KernelRecord, Shard
from tf_contract.spec import Control

Item = TypeVar("Item")


def share_of(items: Sequence[Item], shard: tuple[int, int]) -> list[Item]:
    """Every N-th item, so that a list in which neighbours cost about the same splits evenly."""
    index, count = shard
    return list(items[index - 1 :: count])


def describe_shard(
    shard: tuple[int, int], kernels: list[KernelRecord], cases: list[Case], controls: list[tuple[str, Control]]
) -> Shard:
    plan = hashlib.sha256(
        repr([case.address for case in cases] + [(name, each.name) for name, each in controls]).encode()
    )
    for kernel in kernels:
        source = Path(kernel.source.rpartition(":")[0])
        plan.update(repr(kernel.parameters).encode() + (source.read_bytes() if source.is_file() else b""))
    return Shard(*shard, plan.hexdigest()[:16], [kernel.name for kernel in kernels if kernel.narrowed])
