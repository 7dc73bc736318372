"""Filling Triton's cache from workers that have no GPU. Unlike those that have one, they start and stop at once."""

from dataclasses import dataclass

from tf_contract.errors import Broken, UsageError
from tf_contract.ordering import unlike_first
from tf_contract.planned import Case
from tf_contract.pool import Lane, Pool

MOST_REHEARSED = 256  # cases: they hold nearly every launch that one kernel needs compiled
SHORT_RUN = 4 * MOST_REHEARSED  # cases: up to here, the rehearsal leaves the GPU's workers little to compile


@dataclass(frozen=True)
class Rehearsal:
    pool: Pool
    chip: str

    def start(self, cases: list[Case]) -> None:
        """Returns at once. No launch runs and nothing is judged, so no verdict depends on how this goes."""
        waiting = iter(unlike_first(cases)[:MOST_REHEARSED])
        hopeless = set()

        def work_off(lane: Lane, _: int) -> None:
            for case in waiting:
                try:
                    if case.kernel not in hopeless:
                        lane.ask("rehearse", case.compiled_for(self.chip), timeout=self.pool.settings.timeout)
                except (Broken, UsageError):
                    hopeless.add(case.kernel)
            lane.stop()

        self.pool.map(work_off, range(self.pool.jobs))
