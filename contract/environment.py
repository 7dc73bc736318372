"""Which device a run uses, and what to record about the machine."""

import platform
import subprocess
from importlib.metadata import version

import torch

from tf_contract.errors import UsageError
from tf_contract.reports.record import Environment


def _first_line(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip().partition("\n")[0]
    except (OSError, subprocess.CalledProcessError):
        return ""


def describe_machine(device: str) -> Environment:
    if device == "cuda" and not torch.cuda.is_available():
        raise UsageError("--device cuda needs a CUDA GPU, and torch finds none; --device cpu runs the emulator")
    versions = {"python": platform.python_version()} | {
        name: version(name) for name in ("tf-contract", "torch", "triton", "numpy")
    }
    commit = _first_line("git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*")
    if device == "cpu" or not torch.cuda.is_available():
        return Environment("cpu", "emulator of an H100", "", versions, commit)
    driver = _first_line("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
    return Environment(
        "cuda", torch.cuda.get_device_name(), driver, versions | {"cuda": torch.version.cuda or ""}, commit
    )
