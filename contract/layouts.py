"""The ways a tensor may lie in memory, as strides and an offset in elements."""

from collections.abc import Callable
from typing import NamedTuple

Shape = tuple[int, ...]


class Placement(NamedTuple):
    strides: Shape
    offset: int = 0

    def span(self, shape: Shape) -> int:
        """Elements from the start of the storage to the end of the tensor."""
        reach = sum((length - 1) * stride for length, stride in zip(shape, self.strides, strict=True))
        return 0 if 0 in shape else self.offset + reach + 1


def _row_major(shape: Shape, step: int = 1, padding: int = 0) -> Shape:
    strides = []
    for length in reversed(shape):
        strides.append(step)
        step = step * max(length, 1) + padding
    return tuple(reversed(strides))


def _far(shape: Shape) -> Shape:
    # The stride fits in 32 bits, so Triton passes it as int32, but the offset of the last row does not.
    inner = _row_major(shape)
    if len(shape) == 0 or shape[0] < 3:
        return inner
    return (max(-(-(2**31) // (shape[0] - 1) // 16) * 16 + 16, inner[0]), *inner[1:])


# `order` is the argument's position. It varies the strides, so that using another argument's strides shows.
LAYOUTS: dict[str, Callable[[Shape, int], Placement]] = {
    "dense": lambda shape, order: Placement(_row_major(shape)),
    "padded": lambda shape, order: Placement(_row_major(shape, padding=16 * (order + 1))),
    "ragged": lambda shape, order: Placement(_row_major(shape, padding=2 * order + 1)),
    "misaligned": lambda shape, order: Placement(_row_major(shape), offset=1),
    "stepped": lambda shape, order: Placement(_row_major(shape, step=order + 2)),
    "transposed": lambda shape, order: Placement(_row_major(shape[::-1])[::-1]),
    "broadcast": lambda shape, order: Placement((0, *_row_major(shape)[1:])[: len(shape)]),
    "far-rows": lambda shape, order: Placement(_far(shape)),
    "far-columns": lambda shape, order: Placement(_far(shape[::-1])[::-1]),
    # Dense, and on a GPU placed against a page that is not mapped.
    "fenced-after": lambda shape, order: Placement(_row_major(shape)),
    "fenced-before": lambda shape, order: Placement(_row_major(shape)),
}
