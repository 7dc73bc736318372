"""Joining the records of a sharded run."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from tf_contract.reports.known import fail_fixed
from tf_contract.reports.record import GATES, Run, Shard


class Unmergeable(ValueError):
    pass


# What shards of one run have in common.
_ALIKE: dict[str, Callable[[Run, Shard], object]] = {
    "number of shards": lambda run, shard: shard.count,
    "seed": lambda run, shard: run.seed,
    "profile": lambda run, shard: run.profile,
    "--require-all": lambda run, shard: run.require_all,
    "options": lambda run, shard: run.options,
    "commit": lambda run, shard: run.environment.commit,
    "device": lambda run, shard: run.environment.device_name,
    "library versions": lambda run, shard: run.environment.versions,
    "known findings": lambda run, shard: run.known,
    "cases, controls or kernel source": lambda run, shard: shard.plan,
}


def _check(runs: dict[str, Run]) -> None:
    shards = {name: run.shard for name, run in runs.items() if run.shard}
    if whole := [name for name in runs if name not in shards]:
        raise Unmergeable(f"{whole[0]} is not a shard: it was run without --shard, or is already merged")
    first, *others = runs
    for what, read in _ALIKE.items():
        for other in others:
            if (ours := read(runs[first], shards[first])) != (theirs := read(runs[other], shards[other])):
                raise Unmergeable(f"the shards differ in their {what}: {first} has {ours}, {other} has {theirs}")
    count, seen = shards[first].count, Counter(shard.index for shard in shards.values())
    if repeated := [index for index, times in seen.items() if times > 1]:
        names = [name for name, shard in shards.items() if shard.index == repeated[0]]
        raise Unmergeable(f"shard {repeated[0]}/{count} is repeated: {', '.join(names)}")
    if missing := [f"{index}/{count}" for index in range(1, count + 1) if index not in seen]:
        raise Unmergeable(f"missing shards: {', '.join(missing)}")


def merge(runs: dict[str, Run], command: str) -> Run:
    """`runs` is keyed by the names that an error should use."""
    _check(runs)
    parts = sorted(runs.values(), key=lambda run: run.shard.index if run.shard else 0)
    first, kernels = parts[0], []
    assert first.shard
    for pieces in zip(*(part.kernels for part in parts), strict=True):
        cases = sorted((case for piece in pieces for case in piece.cases), key=lambda case: GATES.index(case.gate))
        controls = sorted(
            (each for piece in pieces for each in piece.controls), key=lambda each: GATES.index(each.gate)
        )
        kernels.append(
            replace(pieces[0], cases=cases, controls=controls, narrowed=pieces[0].name in first.shard.narrowed)
        )
    merged = replace(
        first,
        command=command,
        started=min(part.started for part in parts),
        seconds=round(sum(part.seconds for part in parts), 2),
        partial=any(part.partial for part in parts),
        kernels=kernels,
        shard=None,
    )
    fail_fixed(merged)
    return merged
