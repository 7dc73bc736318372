"""Showing that a run is moving: a bar on a terminal, a plain line now and then in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import rich.console
import rich.progress

from tf_contract.reports.record import Environment

SECONDS_BETWEEN_LINES = 10


class Progress:
    def __init__(self) -> None:
        self._console = rich.console.Console(stderr=True)
        columns = (rich.progress.BarColumn(), rich.progress.MofNCompleteColumn(), rich.progress.TimeElapsedColumn())
        self._bar = rich.progress.Progress(
            *columns, console=self._console, transient=True, disable=not self._console.is_terminal, refresh_per_second=4
        )
        self._last_line = time.monotonic()

    @contextmanager
    def running(self, environment: Environment, cases: int, controls: int) -> Iterator[None]:
        print(f"{cases} cases and {controls} controls on {environment.device} ({environment.device_name})", flush=True)
        self._task = self._bar.add_task("", total=cases + controls)
        with self._bar:
            yield

    def advance(self) -> None:
        self._bar.advance(self._task)
        if not self._console.is_terminal and time.monotonic() > self._last_line + SECONDS_BETWEEN_LINES:
            self._last_line, task = time.monotonic(), self._bar.tasks[-1]
            self._console.print(f"{task.completed:.0f} of {task.total} done", highlight=False)
