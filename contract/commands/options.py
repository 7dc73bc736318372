"""The options that several commands share."""

from dataclasses import fields
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from tf_contract.settings import DEFAULT_OUT, Settings


class DeviceName(StrEnum):
    auto = "auto"
    cuda = "cuda"
    cpu = "cpu"


class ProfileName(StrEnum):
    quick = "quick"
    nightly = "nightly"


OUT = Path(DEFAULT_OUT)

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
Chips = Annotated[
    list[str] | None,
    Option(metavar="sm_89,sm_90", help="Also compile each launch for these chips, and check that it fits."),
]
Tensors = Annotated[
    list[str] | None, Option(metavar="FILE.safetensors", help="Add cases made from a checkpoint's weights.")
]
History = Annotated[
    list[Path] | None, Option(metavar="RESULTS", help="Earlier results, to show what is new and what is flaky.")
]

_FIELD_OF = {"impl": "impls", "contracts": "contract_files", "tensors": "tensor_files"}


def settings_from(arguments: dict[str, Any]) -> Settings:
    """The settings among a command's arguments."""
    given = {_FIELD_OF.get(name, name): value for name, value in arguments.items() if value is not None}
    values: dict[str, Any] = {
        field.name: tuple(value)
        if isinstance(value, list)
        else str(value)
        if isinstance(value, Path | StrEnum)
        else value
        for field in fields(Settings)
        if (value := given.get(field.name)) is not None
    }
    return Settings(**values)
