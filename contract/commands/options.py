"""The options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option


class DeviceName(StrEnum):
    auto = "auto"
    cuda = "cuda"
    cpu = "cpu"


class ProfileName(StrEnum):
    quick = "quick"
    nightly = "nightly"


DEFAULT_OUT = Path("tf-contract-report")

Only = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="A family, a kernel, a case's address or a glob. Repeat it, or separate by commas."),
]
Device = Annotated[DeviceName, Option(help="`auto` takes the GPU if there is one; `cpu` is the emulator.")]
Profile = Annotated[ProfileName, Option(help="How deep to go.")]
Seed = Annotated[int, Option(help="Decides every input.")]
Out = Annotated[Path, Option(metavar="DIR", help="The folder for the reports.")]
Impl = Annotated[
    list[str] | None,
    Option(metavar="KERNEL=FILE.py:FUNCTION", help="Hold your own function to a kernel's contract."),
]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KERNEL.PARAMETER=VALUE", help="Change a parameter of a contract.")
]
Contracts = Annotated[list[str] | None, Option(metavar="FILE", help="A Python file with your own contracts.")]
Jobs = Annotated[int | None, Option(min=1, max=1024, metavar="N", help="Worker processes. By default, one a core.")]
RequireAll = Annotated[bool, Option("--require-all", help="Fail if anything could not be run in full here.")]
Timeout = Annotated[float, Option(min=0.1, metavar="SECONDS", help="After this long, a case has hung.")]
