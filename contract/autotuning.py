"""Taking `@triton.autotune`'s choice away from the clock, so that every configuration is checked."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

from tf_contract.emulator.backend import run_once

NAMED = "[autotune "  # begins the part of a finding that names the configurations


class UnusableConfiguration(Exception):
    """The autotuner would have passed over this configuration, so it says nothing about the kernel."""


class _AlwaysTuned(dict[Any, Any]):
    def __init__(self, configuration: Any) -> None:
        self.configuration = configuration

    def __contains__(self, key: object) -> bool:
        return True

    def __missing__(self, key: object) -> Any:
        return self.configuration


@dataclass
class Tuning:
    choice: int = 0
    count: int = 1  # the most configurations that any autotuner has offered
    chosen: dict[Any, str] = field(default_factory=dict)  # by each autotuner of the latest call

    def __str__(self) -> str:
        return f"{NAMED}{'; '.join(dict.fromkeys(self.chosen.values()))}]" if self.count > 1 and self.chosen else ""

    @contextmanager
    def in_charge(self, *, first_call: bool = False) -> Iterator[None]:
        """On a first call every configuration runs once, side effects and all, as it does when it is timed."""
        real_run, self.chosen = Autotuner.run, {}

        def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
            tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
            offered = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
            configuration = offered[self.choice % len(offered)]
            self.count = max(self.count, len(offered))
            self.chosen[tuner] = "trying every configuration, as on a first call" if first_call else str(configuration)
            tuner.cache = {} if first_call else _AlwaysTuned(configuration)
            tuner.do_bench, tuner.cache_results = run_once, False
            try:
                return real_run(tuner, *args, **kwargs)
            except (OutOfResources, CompileTimeAssertionFailure, PTXASError) as error:
                raise UnusableConfiguration(str(error)) from error

        Autotuner.run = run
        try:
            yield
        finally:
            Autotuner.run = real_run
