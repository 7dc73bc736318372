"""What the user asked for. Workers get this, and load the contracts from it themselves."""

import shlex
from dataclasses import dataclass

DEFAULT_TIMEOUT = 60.0


@dataclass(frozen=True)
class Settings:
    only: tuple[str, ...] = ()
    device: str = "auto"
    profile: str = "quick"
    seed: int = 0
    impls: tuple[str, ...] = ()  # KERNEL=TARGET
    assignments: tuple[str, ...] = ()  # KERNEL.PARAMETER=VALUE
    contract_files: tuple[str, ...] = ()
    jobs: int | None = None
    require_all: bool = False
    timeout: float = DEFAULT_TIMEOUT

    def command(self, *leading: str) -> str:
        """The command line that runs with these settings, after the `leading` words that say what to run."""
        words = ["tf-contract", *leading]
        for flag, values in (("--contracts", self.contract_files), ("--impl", self.impls), ("--set", self.assignments)):
            words += [word for value in values for word in (flag, value)]
        for flag, value, default in (
            ("--device", self.device, "auto"),
            ("--profile", self.profile, "quick"),
            ("--seed", self.seed, 0),
        ):
            words += [] if value == default else [flag, str(value)]
        return shlex.join(words)
