"""Finding the device, and giving a run its workers."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from typing import NamedTuple

from tf_contract.chips import CHIPS
from tf_contract.errors import Broken, UsageError
from tf_contract.pool import Pool, start_fork_server
from tf_contract.rehearsal import SHORT_RUN, Rehearsal
from tf_contract.runner import Runner
from tf_contract.selection import Selected, select
from tf_contract.settings import Settings

WORKERS_PER_GPU = 16
WORKERS_IN_A_SHORT_RUN = 8  # each costs the driver 0.2 s to admit and dismiss, one after another


class Staff(NamedTuple):
    jobs: int
    gpus: int = 1
    rehearsing: int = 0


def staff_for(settings: Settings, chips: list[str], cores: int, rehearsed_cases: int) -> Staff:
    """`chips` has an entry for each GPU that the run may use."""
    if not chips:
        return Staff(settings.jobs or cores)
    gpus = len(chips) if settings.profile == "nightly" else 1
    jobs = settings.jobs or max(min(cores, WORKERS_PER_GPU * gpus), gpus)
    if not rehearsed_cases or chips[0] not in CHIPS:
        return Staff(jobs, gpus)
    fewer = not settings.jobs and rehearsed_cases <= SHORT_RUN
    return Staff(min(jobs, WORKERS_IN_A_SHORT_RUN) if fewer else jobs, gpus, min(jobs, WORKERS_PER_GPU) * 7 // 8)


@contextmanager
def open_runner(
    settings: Settings, selection: list[Selected] | None = None, *, rehearsed: bool = False
) -> Iterator[Runner]:
    start_fork_server()
    selection = selection or select(settings)
    import_module("tf_contract.reports.folder")  # pandas is needed only at the end, but this wait is free
    with Pool(settings) as scout:
        try:
            environment, chips = scout.ask("machine")
        except Broken as error:
            raise UsageError(f"a worker cannot start: {error.finding.detail}") from None
    rehearsed_cases = sum(len(each.cases) for each in selection) if rehearsed else 0
    staff = staff_for(settings, chips, len(os.sched_getaffinity(0)), rehearsed_cases)
    with Pool(replace(settings, device=environment.device), staff.jobs, staff.gpus) as pool, ExitStack() as stack:
        rehearsal = None
        if staff.rehearsing:
            spare = stack.enter_context(Pool(replace(settings, device="cpu"), staff.rehearsing, rehearsing_for=pool))
            rehearsal = Rehearsal(spare, chips[0])
        yield Runner(pool, environment, selection, rehearsal)
