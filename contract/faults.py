"""Naming the rule that an exception out of a kernel breaks."""

import re

import torch
from triton.runtime.errors import OutOfResources

from tf_contract.emulator.findings import Check, EmulatorFinding
from tf_contract.errors import describe, users_line
from tf_contract.reports.record import Finding, Kind

NO_STRAY_ACCESS = "no access leaves a tensor"
INPUTS_STAY = "inputs are never changed"
OWN_STORAGE = "outputs share no storage"
FITS_THE_CHIP = "each launch fits the chip"

_EMULATOR_RULES: dict[Check, tuple[Kind, str]] = {
    "access": ("bad access", NO_STRAY_ACCESS),
    "race": ("bad access", "no two programs race on an address"),
    "order": ("wrong result", "the result does not depend on the order of programs"),
    "undefined": ("bad access", "no undefined value reaches an output"),
    "launch": ("past a limit", FITS_THE_CHIP),
    "assert": ("raised", "the kernel takes every input that its contract allows"),
}


def finding_for(error: BaseException) -> Finding:
    if isinstance(error, EmulatorFinding):
        return Finding(*_EMULATOR_RULES[error.check], error.message, source=error.source)
    text, source = describe(error), users_line(error)
    if isinstance(error, SystemExit):
        return Finding("misbehaved", "a kernel does not end the process", text, source=source)
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in text:
        return Finding("misbehaved", "a kernel needs memory in proportion to its job", text, source=source)
    if "CUDA" in text and re.search("illegal memory access|misaligned address", text):
        return Finding("bad access", NO_STRAY_ACCESS, text.splitlines()[0])
    too_big = "CUDA" in text and re.search("invalid (configuration )?argument|too many resources", text)
    if too_big or isinstance(error, OutOfResources) or isinstance(error.__cause__, OutOfResources):
        return Finding("past a limit", FITS_THE_CHIP, text.splitlines()[0], source=source)
    return Finding(*_EMULATOR_RULES["assert"], text, source=source)
