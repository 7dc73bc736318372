"""Saved failing inputs: a safetensors file with the tensors, and in its metadata the case and the settings."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from tf_contract.errors import UsageError
from tf_contract.formats import Array
from tf_contract.planned import Case
from tf_contract.settings import Settings

if TYPE_CHECKING:
    from tf_contract.inputs import Inputs

FORMAT = 1
KEY = "tf-contract"
_CASE_FIELDS = (
    "kernel",
    "gate",
    "label",
    "sizes",
    "variant",
    "layouts",
    "procedure",
    "periods",
    "emulation",
    "heavy",
    "chip",
)


@dataclass(frozen=True)
class Saved:
    address: str  # of the case that it was shrunk from
    case: Case
    settings: Settings


def file_for(address: str) -> str:
    """Relative to the report's folder."""
    return f"failures/{address.replace('/', '--')[-200:]}.safetensors"


def serialize(inputs: "Inputs", address: str, settings: Settings) -> bytes:
    import safetensors.torch
    import torch

    from tf_contract import blocks

    cpu, case = torch.device("cpu"), asdict(inputs.case)
    tensors = {
        name: blocks.upload(array, cpu).view(blocks.torch_dtype(array.dtype)) for name, array in inputs.arrays.items()
    }
    about = {
        "format": FORMAT,
        "address": address,
        "case": {name: case[name] for name in _CASE_FIELDS},
        "options": replace(settings, chips=(), tensor_files=()).options,
        "seed": settings.seed,
        "scalars": {
            name: each for name, each in inputs.arguments.items() if isinstance(each, int | float | str | None)
        },
    }
    return safetensors.torch.save(tensors, {KEY: json.dumps(about)})


def _about(file: str) -> dict[str, Any]:
    try:
        with safe_open(file, "np") as opened:
            about: dict[str, Any] = json.loads((opened.metadata() or {})[KEY])
        if about["format"] > FORMAT:
            raise UsageError(f"{file} has format {about['format']}; this release reads up to {FORMAT}: upgrade it")
    except (SafetensorError, ValueError) as error:
        raise UsageError(f"{file} is corrupt or truncated: {error}") from None
    except (KeyError, TypeError):
        raise UsageError(f"{file} is not a failing input saved by tf-contract") from None
    return about


def open_saved(path: Path) -> Saved:
    about = _about(str(path))
    try:
        settings = Settings.recorded(about["options"], about["seed"])
        return Saved(about["address"], replace(Case(**about["case"]), saved=str(path)), settings)
    except (AttributeError, KeyError, TypeError) as error:
        raise UsageError(f"{path} is corrupt: its description lacks {error}") from None


def arguments_in(file: str) -> dict[str, Array | Any]:
    import safetensors.torch

    from tf_contract import blocks

    tensors = {name: blocks.download(tensor) for name, tensor in safetensors.torch.load_file(file).items()}
    return tensors | _about(file)["scalars"]
