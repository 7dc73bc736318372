"""What the user asked for. Workers get this, and load the contracts from it themselves."""

import shlex
from dataclasses import dataclass
from typing import Any

DEFAULT_TIMEOUT = 60.0
DEFAULT_OUT = "tf-contract-report"
RECORDED_OPTIONS = ("impls", "assignments", "contract_files", "chips", "tensor_files")


@dataclass(frozen=True)
class Settings:
    only: tuple[str, ...] = ()
    device: str = "auto"
    profile: str = "quick"
    seed: int = 0
    impls: tuple[str, ...] = ()  # KERNEL=TARGET
    assignments: tuple[str, ...] = ()  # KERNEL.PARAMETER=VALUE
    contract_files: tuple[str, ...] = ()
    chips: tuple[str, ...] = ()
    tensor_files: tuple[str, ...] = ()
    out: str = DEFAULT_OUT
    shard: tuple[int, int] | None = None  # which, from 1, and of how many
    jobs: int | None = None
    require_all: bool = False
    timeout: float = DEFAULT_TIMEOUT

    @property
    def options(self) -> dict[str, list[str]]:
        """What a record keeps, so that its cases can be run again."""
        return {name: list(getattr(self, name)) for name in RECORDED_OPTIONS if getattr(self, name)}

    @staticmethod
    def recorded(options: dict[str, list[str]], seed: int) -> "Settings":
        lists: dict[str, Any] = {name: tuple(options.get(name, ())) for name in RECORDED_OPTIONS}
        return Settings(seed=seed, **lists)

    def command(self, *leading: str) -> str:
        """The command line that runs with these settings, after the `leading` words that say what to run."""
        words = ["tf-contract", *leading]
        lists = {"--contracts": self.contract_files, "--impl": self.impls, "--set": self.assignments}
        for flag, values in (lists | {"--chips": self.chips, "--tensors": self.tensor_files}).items():
            words += [word for value in values for word in (flag, value)]
        for name in ("device", "profile", "seed", "timeout"):
            if getattr(self, name) != getattr(Settings, name):
                words += [f"--{name}", str(getattr(self, name))]
        return shlex.join(words)


def replay_command(address: str, out: str) -> str:
    """The command line that runs the input saved for `address` in the report at `out`."""
    return shlex.join(["tf-contract", "replay", address, *(["--out", out] * (out != DEFAULT_OUT))])
