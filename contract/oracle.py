"""Asking a contract's oracle, and holding a kernel's outputs to the answer."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace

import numpy as np
from numpy.typing import ArrayLike

from tf_contract.errors import Broken, UsageError, unknown
from tf_contract.formats import Array, bits_of, widen
from tf_contract.inputs import Inputs, names_for
from tf_contract.interval import Interval, Operand, interval, show
from tf_contract.measuring import measured
from tf_contract.reports.record import Finding, Measurement
from tf_contract.spec import call_by_name, parameters_of

PICTURE_ROWS, PICTURE_COLUMNS = 16, 48


@dataclass(frozen=True)
class Expectation:
    output: str
    accepted: Interval
    rule: str
    got: Array | None
    where: Array


def expect(
    output: str, accepted: Operand, rule: str = "", *, got: ArrayLike | None = None, where: ArrayLike = True
) -> Expectation:
    """One rule of an oracle: `output` lies in `accepted`, at the elements `where`.

    `got` judges something computed from the output in its place, such as codes times scales.
    """
    rule = rule or f"{output} lies in the set that the oracle accepts"
    return Expectation(output, interval(accepted), rule, None if got is None else np.asarray(got), np.asarray(where))


class Oracle:
    """A contract's oracle on one set of inputs."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.function = inputs.contract.oracle
        self._fixed: list[Expectation] | None = None
        self.measurements: list[Measurement] = []
        self._accepted: Mapping[str, Array] | None = None
        self._share: float | None = None

    @cached_property
    def _names(self) -> dict[str, object]:
        widened = {name: widen(array) for name, array in self.inputs.arrays.items()}
        return names_for(self.inputs.contract, self.inputs.case) | self.inputs.arguments | widened

    def _expectations(self, outputs: dict[str, Array]) -> list[Expectation]:
        if self._fixed is not None:
            return self._fixed
        with np.errstate(all="ignore"):
            answer = call_by_name(self.function, self._names | {"result": SimpleNamespace(**outputs)})
            if isinstance(answer, Mapping):
                answer = [expect(name, accepted) for name, accepted in answer.items()]
            found = list(answer) if isinstance(answer, Iterable) else [answer]
        if not all(isinstance(each, Expectation) for each in found):
            raise UsageError("an oracle must return a dict of outputs, or yield `tc.expect(...)`")
        judged = {each.output for each in found}
        if stray := judged - outputs.keys():
            raise unknown("output", min(stray), outputs)
        if left_out := outputs.keys() - judged:
            raise UsageError(f"the oracle says nothing about {', '.join(sorted(left_out))}")
        if "result" not in parameters_of(self.function):
            self._fixed = found
        return found

    def judge(self, outputs: Mapping[str, Array], places: Mapping[int, Array] | None = None) -> float | None:
        """Raise at the first broken rule, or give the share of the bound that the worst element used.

        `places` maps the length of a repeated axis to the indices that this block has in the whole tensor.
        """
        # Each configuration of an autotuner, and each replay of a graph, mostly gives the bits of the one before.
        if not _identical(outputs, self._accepted):
            self._share, self._accepted = self._judged(outputs, places), outputs
        return self._share

    def _judged(self, outputs: Mapping[str, Array], places: Mapping[int, Array] | None) -> float | None:
        values = {name: widen(output) for name, output in outputs.items()}
        if self.inputs.case.extra and (measure := self.inputs.contract.extra(self.inputs.case.extra).measure):
            self.measurements += measured(measure, self._names | {"result": SimpleNamespace(**values)})
        shares, expectations = [], self._expectations(values)
        for each in expectations:
            got = values[each.output] if each.got is None else each.got
            for shape in (each.accepted.shape, each.where.shape):
                if len(shape) > got.ndim or any(
                    a not in (1, b) for a, b in zip(shape[::-1], got.shape[::-1], strict=False)
                ):
                    raise UsageError(f"the oracle gives {each.output} the shape {shape}, not {got.shape}")
            wrong = ~each.accepted.accepts(got) & each.where
            if wrong.any():
                accepted = each.accepted.map(lambda part, shape=got.shape: np.broadcast_to(part, shape))  # type: ignore[misc]
                first = first_of(wrong)
                error = mismatch(each.rule, each.output, wrong, got[first], accepted[first].describe(), places)
                own = values[each.output]
                if own.shape == got.shape and show(own[first]) != show(got[first]):
                    error.finding.detail = f"that value is worked out from the element, which holds {show(own[first])}"
                raise error
            shares.append(each.accepted.share_used(got if each.where.all() else np.where(each.where, got, np.nan)))
        if any(value.size for value in values.values()) and not any(each.where.any() for each in expectations):
            raise UsageError("no rule of the oracle applies to any element: say `tc.ANYTHING` where that is meant")
        return max((share for share in shares if share is not None), default=None)


def _identical(outputs: Mapping[str, Array], others: Mapping[str, Array] | None) -> bool:
    return (
        others is not None
        and outputs.keys() == others.keys()
        and all(
            each.dtype == others[name].dtype and np.array_equal(bits_of(each), bits_of(others[name]))
            for name, each in outputs.items()
        )
    )


def first_of(wrong: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))


def mismatch(
    rule: str, output: str, wrong: Array, got: float, accepted: str, places: Mapping[int, Array] | None = None
) -> Broken:
    places = places or {}
    first = zip(first_of(wrong), wrong.shape, strict=True)
    element = [int(places[length][index]) if length in places else index for index, length in first]
    counts = int(wrong.sum()), wrong.size
    return Broken(Finding("wrong result", rule, "", output, element, show(got), accepted, *counts, "", _picture(wrong)))


def _picture(wrong: Array) -> list[str]:
    cells = wrong.reshape(-1, wrong.shape[-1] if wrong.ndim else 1)
    for axis, most in enumerate((PICTURE_ROWS, PICTURE_COLUMNS)):
        # Cells of a power of two keep tile edges sharp.
        step = 1 << (-(-cells.shape[axis] // most) - 1).bit_length()
        cells = np.logical_or.reduceat(cells, np.arange(0, cells.shape[axis], step), axis=axis)
    return ["".join(".#"[cell] for cell in row) for row in cells.tolist()]
