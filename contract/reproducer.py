"""Failing inputs for people: as short text, and as a stand-alone script for a bug report."""

import inspect
import textwrap
from pathlib import Path

import numpy as np

from tf_contract.autotuning import NAMED
from tf_contract.faults import INPUTS_STAY, OWN_STORAGE
from tf_contract.formats import Array, bits_of, is_float, widen
from tf_contract.inputs import Inputs, with_other_values
from tf_contract.interval import show
from tf_contract.layouts import LAYOUTS
from tf_contract.reports.record import Finding
from tf_contract.spec import Contract
from tf_contract.targets import importable_as

MOST_WRITTEN_OUT = 300  # elements; a larger tensor is read from the saved file

_SCRIPT = """\
{finding}
import contextlib
import importlib
import sys
from math import inf, nan

import torch


def place(values, shape, strides, offset):
    for axis, length in enumerate(shape):  # a long axis repeats a block
        values = values.index_select(axis, torch.arange(length) % max(values.shape[axis], 1))
    span = offset + 1 + sum(max(length - 1, 0) * stride for length, stride in zip(shape, strides))
    tensor = torch.empty(span, dtype=values.dtype, device="cuda").as_strided(shape, strides, offset)
    rows = slice(1) if strides[:1] == (0,) else ...
    tensor[rows].copy_(values[rows])
    return tensor


with contextlib.nullcontext() if torch.cuda.is_available() else __import__("tf_contract").emulate():
{body}
"""

CALL = "kernel(*inputs.values())"
_PINNING = """\
from triton.runtime import Autotuner
def pinned(tuner, *args, _run=Autotuner.run, **kwargs):  # the clock might choose another configuration
    tuner.configs = [each for each in tuner.configs if str(each) in {!r}] or tuner.configs
    return _run(tuner, *args, **kwargs)
Autotuner.run = pinned
"""


def as_text(inputs: Inputs) -> dict[str, str]:
    texts = {name: repr(value) for name, value in inputs.arguments.items()}
    for name, array in inputs.arrays.items():
        layout = inputs.case.layouts.get(name, "dense")
        head = f"{array.dtype} {list(inputs.full_shape(array.shape))}" + f", {layout}" * (layout != "dense")
        values = np.array2string(
            widen(array),
            10**6,
            separator=", ",
            threshold=24,
            edgeitems=2,
            formatter={"float": lambda x: show(float(x))},
        )
        texts[name] = head if name in inputs.contract.writes else f"{head}: {' '.join(values.split())}"
    return texts


def _literal(name: str, array: Array, file: str) -> str:
    if array.size > MOST_WRITTEN_OUT:
        return f'__import__("safetensors.torch").torch.load_file({file!r})[{name!r}]'
    values, dtype = widen(array), f"torch.{array.dtype}"
    if is_float(array) and (bits_of(array)[np.isnan(values)] != bits_of(np.full(1, np.nan, array.dtype))).any():
        bits = array.view(f"i{array.itemsize}")  # a NaN's sign or payload may be the point
        return f"torch.tensor({bits.ravel().tolist()}, dtype=torch.{bits.dtype}).view({dtype}).reshape({array.shape})"
    return f"torch.tensor({values.ravel().tolist()}).to({dtype}).reshape({array.shape})"


def _importing(contract: Contract) -> list[str]:
    if isinstance(contract.target, str):
        module, _, function = contract.target.rpartition(":")
        file = Path(contract.folder, module) if module.endswith(".py") else None
    else:
        plain = inspect.unwrap(contract.target)
        module, function = getattr(plain, "__module__", ""), getattr(plain, "__qualname__", "kernel")
        file = Path(plain.__code__.co_filename) if hasattr(plain, "__code__") else None
    module, folder = importable_as(file.resolve()) if file else (module, Path(contract.folder).resolve())
    path = [] if module.startswith("tf_contract.") else [f"sys.path.insert(0, {str(folder)!r})"]
    return [*path, f"kernel = importlib.import_module({module!r}).{function}"]


def _placed(inputs: Inputs, file: str) -> dict[str, str]:
    """An expression for each tensor."""
    placed = {}
    for order, (name, array) in enumerate(inputs.arrays.items()):
        shape = inputs.full_shape(array.shape)
        strides, offset = LAYOUTS[inputs.case.layouts.get(name, "dense")](shape, order)
        placed[name] = f"place({_literal(name, array, file)}, {shape}, {strides}, {offset})"
    return placed


def _reusing(inputs: Inputs, seed: int, file: str) -> list[str]:
    """Lines that call the kernel on other values in the same tensors, and put the right ones back."""
    other = with_other_values(inputs, seed)
    earlier = [  # the file does not hold these, so zeros stand in for what is too long to write out
        f"inputs[{name!r}]" + (".zero_()" if other.arrays[name].size > MOST_WRITTEN_OUT else f".copy_({tensor})")
        for name, tensor in _placed(other, file).items()
    ]
    return [*earlier, CALL, *(f"inputs[{name!r}].copy_({tensor})" for name, tensor in _placed(inputs, file).items())]


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _calling(inputs: Inputs, seed: int, finding: Finding, file: str) -> list[str]:
    """Lines whose output shows the broken rule."""
    contract, placing = inputs.contract, [f"inputs = {dict.fromkeys(inputs.arguments) | inputs.scalars!r}"]
    placing += [f"inputs[{name!r}] = {tensor}" for name, tensor in _placed(inputs, file).items()]
    shown = [CALL, *(f"inputs[{name!r}]" for name in (*contract.writes, *contract.updates))]
    printing = f"print({', '.join(shown)})"
    if finding.rule == INPUTS_STAY:
        return [*placing, "print('before:', inputs)", CALL, "print('after:', inputs)"]
    if finding.rule.startswith(OWN_STORAGE):
        addresses = "[each.data_ptr() for each in torch.utils._pytree.tree_leaves({}) if torch.is_tensor(each)]"
        printed = (f"print({name!r}, {addresses.format(name)})" for name in ("inputs", "first", "second"))
        return [*placing, f"first, second = {CALL}, {CALL}", *printed]
    if inputs.case.procedure == "again":
        reusing = ["if reused:  # the same tensors held other values before", *_indented(_reusing(inputs, seed, file))]
        return ["for reused in (False, False, True):", *_indented([*placing, *reusing, printing])]
    return [*placing, printing]


def script(inputs: Inputs, seed: int, finding: Finding, file: str) -> str:
    _, named, configurations = finding.detail.rpartition(NAMED)
    lines = _PINNING.format(configurations).splitlines() if named else []
    lines += _importing(inputs.contract) + _calling(inputs, seed, finding, file)
    comment = textwrap.fill(
        " ".join(f"{inputs.contract.name}: {finding}".split()), 110, initial_indent="# ", subsequent_indent="# "
    )
    return _SCRIPT.format(finding=comment, body="\n".join(_indented(lines)))
