"""Planting NaN, infinities, zeros and extremes in every other row of an input. The rows between show any leak."""

from collections.abc import Callable, Iterable
from itertools import zip_longest

import numpy as np

from tf_contract.draw import Draw
from tf_contract.formats import FLOAT_FORMATS, Array, FloatFormat, widen

Plant = Callable[[Array, int, FloatFormat], None]


def _one(value: Callable[[FloatFormat], float]) -> Plant:
    return lambda row, place, format: row.__setitem__(place, value(format))


def _all(value: float) -> Plant:
    return lambda row, place, format: row.fill(value)


def _shrunk(to: Callable[[FloatFormat], float]) -> Plant:
    return lambda row, place, format: row.__setitem__(slice(None), row * to(format))


SPECIALS: dict[str, tuple[Plant, ...]] = {
    "nan": (_one(lambda _: np.nan), _one(lambda _: -np.nan), _one(lambda _: np.nan), _all(np.nan)),
    "inf": (_one(lambda _: np.inf), _one(lambda _: -np.inf), _all(-np.inf)),
    "zero": (_all(0.0), _all(-0.0)),
    "extreme": (
        _one(lambda format: format.largest),
        _shrunk(lambda format: format.least_positive),
        _one(lambda format: -format.largest),
        _shrunk(lambda format: format.least_normal),
    ),
}


def plantable(format: FloatFormat, specials: Iterable[str]) -> list[str]:
    lacks = {"nan": not format.has_nan, "inf": not format.has_infinity}
    return [special for special in specials if not lacks.get(special)]


def plant(array: Array, specials: Iterable[str], draw: Draw) -> Array:
    if array.size == 0:
        return array
    format = FLOAT_FORMATS[array.dtype]
    rows = widen(array).reshape(-1, array.shape[-1] if array.ndim > 1 else 1)
    plants = [each for group in zip_longest(*(SPECIALS[name] for name in specials)) for each in group if each]
    chosen = rows[::2]
    for turn, (row, place) in enumerate(zip(chosen, draw.places(rows.shape[1], len(chosen)), strict=True)):
        plants[turn % len(plants)](row, place, format)
    return format.array(rows).reshape(array.shape)
