"""Cases made from a checkpoint's own weights."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError, safe_open

from tf_contract.errors import UsageError
from tf_contract.formats import FLOAT_FORMATS, Array
from tf_contract.planned import Case, Weight
from tf_contract.spec import slug

if TYPE_CHECKING:
    from tf_contract.plan import Planner

SLICE_ELEMENTS = 2**18
QUICK_TENSORS = 12
_FLOATS = ("F64", "F32", "F16", "BF16", "F8_E4M3", "F8_E5M2")


def matrices_in(file: str) -> dict[str, tuple[int, int]]:
    """The rows and columns of each floating-point tensor that has at least two axes."""
    if not Path(file).is_file():
        raise UsageError(f"there is no file {file}")
    try:
        with safe_open(file, "np") as checkpoint:
            parts = {name: checkpoint.get_slice(name) for name in checkpoint.keys()}  # noqa: SIM118
            shapes = {name: part.get_shape() for name, part in parts.items() if part.get_dtype() in _FLOATS}
    except SafetensorError as error:
        raise UsageError(f"{file} is not a safetensors file, or is corrupt or truncated: {error}") from None
    found = {name: (shape[-2], shape[-1]) for name, shape in shapes.items() if len(shape) > 1 and 0 not in shape}
    if not found:
        raise UsageError(f"{file} holds no floating-point matrix")
    return found


def weight_cases(planner: "Planner", file: str, matrices: dict[str, tuple[int, int]]) -> Iterator[Case]:
    """The quick profile takes the first rows of a dozen tensors; the deep one takes every row of all."""
    contract, shapes, variant = planner.contract, planner.shapes, planner.variants[0]
    candidates = [
        name for name, array in planner.arrays(variant).items() if array.dtype in FLOAT_FORMATS and array.ndim == 2
    ]
    argument = contract.weight or next((name for name in candidates if name not in contract.writes), None)
    if argument not in candidates or not (axes := shapes.axes_of(argument)):
        return
    (down, _), (across, stretch) = axes
    names = sorted(matrices)
    for name in names if planner.deep else names[:: -(-len(names) // QUICK_TENSORS)]:
        rows, columns = matrices[name]
        width = int(columns / stretch) // contract.multiple(across) * contract.multiple(across)
        step = shapes.fit(down, SLICE_ELEMENTS // columns)
        for first in range(0, rows if planner.deep else 1, step):
            height = min(step, rows - first) // contract.multiple(down) * contract.multiple(down)
            if height and width:
                label = slug(f"weight-{Path(file).stem}-{name}-from{first}")
                sizes = shapes.with_companions({down: height, across: width}, 0)
                yield planner.case(
                    "exact", label, sizes, variant, weight=Weight(file, name, first, argument), periods={}
                )


def read(weight: Weight, like: Array) -> Array:
    """The rows, in the shape and format of `like`. For an 8-bit format, each is scaled to fill its range."""
    with safe_open(weight.file, "pt") as checkpoint:
        part = checkpoint.get_slice(weight.tensor)
        first_matrix = (0,) * (len(part.get_shape()) - 2)
        rows = part[(*first_matrix, slice(weight.first_row, weight.first_row + len(like)))]
    values, format = rows[:, : like.shape[1]].double().numpy(), FLOAT_FORMATS[like.dtype]
    if like.dtype.itemsize == 1:
        amax = np.abs(values).max(axis=1, keepdims=True, where=np.isfinite(values), initial=0.0)
        values = values * (format.largest / np.where(amax > 0, amax, 1.0))
    return format.array(values)
