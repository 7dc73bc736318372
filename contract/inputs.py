"""Building a case's inputs on the CPU."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tf_contract.draw import Draw
from tf_contract.errors import UsageError, unknown
from tf_contract.formats import Array, Output, bits_of
from tf_contract.layouts import Shape
from tf_contract.planned import Case
from tf_contract.spec import Contract, call_by_name
from tf_contract.specials import plant

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Inputs:
    """The arguments in calling order. Where the case has periods, each array is the block that repeats."""

    contract: Contract
    case: Case
    arguments: Arguments

    @property
    def arrays(self) -> dict[str, Array]:
        return {name: value for name, value in self.arguments.items() if isinstance(value, np.ndarray)}

    @property
    def repeated_axes(self) -> dict[int, tuple[str, int]]:
        """By its length in the block, each repeated axis's dimension and whole length. No other axis is that long."""
        return {
            period // rows: (dimension, -(-self.case.sizes[dimension] // rows))
            for dimension, period in self.case.periods.items()
            for rows in (1, self.contract.sizes[dimension].group)
        }

    def full_shape(self, block: Shape) -> Shape:
        repeated = self.repeated_axes
        return tuple(repeated[length][1] if length in repeated else length for length in block)

    @property
    def scalars(self) -> Arguments:
        """What the kernel gets beside tensors. A size passed by value is the whole size, not the block's."""
        values = {name: value for name, value in self.arguments.items() if not isinstance(value, np.ndarray)}
        return {name: self.full_shape((value,))[0] if type(value) is int else value for name, value in values.items()}

    def returned(self, *, block: bool = False) -> Mapping[str, Output]:
        if self.contract.returns is None:
            return {}
        names = names_for(self.contract, self.case) | ({} if block else self.case.sizes)
        outputs = call_by_name(self.contract.returns, names)
        if not isinstance(outputs, Mapping) or not all(isinstance(output, Output) for output in outputs.values()):
            raise UsageError(f"`returns` of {self.contract.name} must give a dict such as `dict(y=tc.bf16[M, K])`")
        return outputs

    def digest(self) -> str:
        digest = hashlib.sha256()
        for value in self.arguments.values():
            if isinstance(value, np.ndarray):
                digest.update(f"{value.dtype}{value.shape}".encode())
                digest.update(bits_of(value).tobytes())
            else:
                digest.update(repr(value).encode())
        return digest.hexdigest()[:16]


def names_for(contract: Contract, case: Case) -> dict[str, Any]:
    """What an author's functions may ask for by name: parameters, variants and the sizes of the block."""
    variant = {name: values[case.variant.get(name, 0)] for name, values in contract.variants.items()}
    return {**contract.parameters, **variant, **case.sizes, **case.periods}


def build(contract: Contract, case: Case, seed: int, salt: str = "") -> Inputs:
    """A `salt` gives other values of the same shapes."""
    # The other sources of inputs are imported late, as they import this module.
    if case.window and not salt:
        from tf_contract.windows import part_of

        return part_of(build(contract, case.window.whole, seed), case, seed)
    inputs = _drawn(contract, replace(case, extra="", plants={}) if case.window else case, seed, salt)
    if case.saved and not salt:
        from tf_contract.saved import arguments_in

        saved = arguments_in(case.saved)
        if saved.keys() - inputs.arguments.keys() or inputs.arrays.keys() - saved.keys():
            raise UsageError(
                f"{case.saved} holds ({', '.join(saved)}), but the kernel takes ({', '.join(inputs.arguments)})"
            )
        inputs.arguments.update(saved)
    elif case.weight and not salt:
        from tf_contract.weights import read

        inputs.arguments[case.weight.argument] = read(case.weight, inputs.arguments[case.weight.argument])
    return replace(inputs, case=case)


def with_other_values(inputs: Inputs, seed: int) -> Inputs:
    """The same tensors with other values. Numbers passed by value stay, as a graph would keep them."""
    other = build(inputs.contract, inputs.case, seed, salt="/other")
    fitting = {name: array for name, array in other.arrays.items() if array.shape == inputs.arrays[name].shape}
    return replace(inputs, arguments=inputs.arguments | fitting)


def _drawn(contract: Contract, case: Case, seed: int, salt: str) -> Inputs:
    draw = Draw(seed, case.address + salt, case.style)
    names = {**names_for(contract, case), "draw": draw}
    arguments = call_by_name(contract.inputs, names)
    if not isinstance(arguments, Mapping):
        raise UsageError(f"`inputs` of {contract.name} must return a dict of the kernel's arguments, in order")
    arguments = dict(arguments)
    if case.extra and (builder := contract.extra(case.extra).build):
        for name, value in call_by_name(builder, names | arguments).items():
            if name not in arguments:
                raise unknown(f"argument of {contract.name}", name, arguments)
            arguments[name] = value
    if foreign := [name for name, value in arguments.items() if hasattr(value, "data_ptr")]:
        raise UsageError(
            f"`{foreign[0]}` of {contract.name} is a torch tensor: make inputs as NumPy arrays, from `draw`"
        )
    for name, specials in case.plants.items():
        arguments[name] = plant(arguments[name], specials, draw)
    for name, layout in case.layouts.items():
        if layout == "broadcast" and arguments[name].size:
            arguments[name] = np.broadcast_to(arguments[name][:1], arguments[name].shape)
    return Inputs(contract, case, arguments)
