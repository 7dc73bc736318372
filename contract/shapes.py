"""The shapes at which a contract is tried: every size class, since an outside kernel's thresholds are unknown."""

import itertools
import math
from collections.abc import Iterable, Iterator
from functools import cached_property

from tf_contract.errors import UsageError
from tf_contract.inputs import build
from tf_contract.layouts import Shape
from tf_contract.planned import Case
from tf_contract.spec import Contract

Sizes = dict[str, int]

# Sweeps stay this small, so that the emulator runs all of them in seconds.
CHEAP_ELEMENTS = 2**18
CHEAP_WORK = 2**22
# Size classes, as (ragged, aligned): fast paths often ask for alignment.
ROW_CLASSES = ((1, 1), (7, 8), (37, 48), (301, 384), (2101, 2048))
WIDTH_CLASSES = ((100, 128), (1501, 1536), (9001, 8192))
COMPANION_ROWS = (3, 18, 1, 70, 5, 135)
COMPANION_WIDTHS = (200, 64, 333, 1040)
FIELD_WIDTHS = (192, 384, 1000, 2880, 3584)
MANY_ROWS = 4100
LARGE_ROWS, LARGE_BATCH, VOCABULARY = 1030, 19, 2**15
TALL = 2**16 + 37
TALL_IN_BLOCKS = 2**16 * 128 + 37
PAST_INT32 = 2**31 + 2**24
PRIMES = (3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 61, 67, 71, 73, 79, 83)


class Shapes:
    def __init__(self, contract: Contract) -> None:
        self.contract = contract
        self.dimensions = contract.sizes
        self.row_dimensions = [name for name, size in self.dimensions.items() if size.is_rows]
        self.base = self.in_groups(rows=19, width=300)
        self.whole_tiles = self.of(rows=256, width=256 if len(self.dimensions) > 2 else 1024)

    def fit(self, dimension: str, length: int) -> int:
        step = self.contract.multiple(dimension)
        return -(-max(length, self.dimensions[dimension].least, 1) // step) * step

    def fitted(self, sizes: Sizes) -> Sizes:
        return {name: self.fit(name, sizes[name]) for name in self.dimensions}

    def _shapes(self, sizes: Sizes) -> dict[str, Shape]:
        inputs = build(self.contract, Case(self.contract.name, "exact", "probe", sizes), seed=0)
        returned = {name: output.shape for name, output in inputs.returned().items()}
        return {name: array.shape for name, array in inputs.arrays.items()} | returned

    def _counts(self, sizes: Sizes) -> dict[str, int]:
        return {name: math.prod(shape) for name, shape in self._shapes(sizes).items()}

    @cached_property
    def _growth(self) -> dict[str, tuple[int, dict[str, int]]]:
        """Each tensor's elements at the base shape, and the power of each dimension that they grow with."""
        counts = self._counts(self.base)
        doubled = {name: self._counts(self.base | {name: 2 * length}) for name, length in self.base.items()}
        return {
            tensor: (count, {name: round(math.log2(doubled[name][tensor] / count)) for name in self.base})
            for tensor, count in counts.items()
            if count
        }

    def elements(self, sizes: Sizes, tensor: str | None = None) -> int:
        """About how many elements `tensor` has at these sizes; by default, the largest tensor."""
        if tensor is None:
            return max((self.elements(sizes, each) for each in self._growth), default=0)
        count, powers = self._growth[tensor]
        return round(count * math.prod((sizes[name] / self.base[name]) ** power for name, power in powers.items()))

    @staticmethod
    def work(sizes: Sizes) -> int:
        return math.prod(sizes.values())

    def axes_of(self, argument: str) -> list[tuple[str, float]]:
        """For each axis of an input, its dimension and its length for each unit of that; empty if that is unclear."""
        shape, axes = self._shapes(self.base)[argument], []
        doubled = {name: self._shapes(self.base | {name: 2 * length})[argument] for name, length in self.base.items()}
        for axis, length in enumerate(shape):
            axes += [(name, length / self.base[name]) for name in self.base if doubled[name][axis] == 2 * length]
        return axes if len({name for name, _ in axes}) == len(axes) == len(shape) else []

    def cheap(self, sizes: Sizes) -> bool:
        return self.elements(sizes) <= CHEAP_ELEMENTS and self.work(sizes) <= CHEAP_WORK

    def with_companions(self, fixed: Sizes, turn: int, *, rows: tuple[int, ...] = COMPANION_ROWS) -> Sizes:
        """`fixed`, with other sizes that change from turn to turn and keep the case cheap where they can."""

        def candidate(shift: int) -> Sizes:
            pools = {name: rows if size.is_rows else COMPANION_WIDTHS for name, size in self.dimensions.items()}
            lengths = {name: pool[(shift + order) % len(pool)] for order, (name, pool) in enumerate(pools.items())}
            return self.fitted(lengths) | fixed

        candidates = [candidate(turn + shift) for shift in range(len(rows))]
        return next(filter(self.cheap, candidates), min(candidates, key=self.work))

    def ladder(self, dimension: str) -> list[int]:
        """Both sides of every place where a tile or a launcher's threshold may lie."""
        size = self.dimensions[dimension]
        powers = [2**exponent for exponent in range(1, size.up_to.bit_length())]
        lengths = {edge + offset for edge in (*powers, *size.edges) for offset in (0, 1)}
        lengths |= {edge - 1 for edge in (*powers, *size.edges) if edge <= 256 or edge in size.edges}
        if not size.is_rows:
            lengths |= {width for width in (*FIELD_WIDTHS, *size.model) if width <= size.up_to or width in size.model}
        return sorted({self.fit(dimension, length) for length in lengths})

    def edges(self) -> Iterator[Sizes]:
        for name in self.dimensions:
            for turn, length in enumerate(self.ladder(name)):
                yield self.with_companions({name: length}, turn)

    def crossed_classes(self, *, both_alignments: bool) -> Iterator[Sizes]:
        classes = [ROW_CLASSES if size.is_rows else WIDTH_CLASSES for size in self.dimensions.values()]
        for picks in itertools.product(*map(enumerate, classes)):
            for aligned in (0, 1) if both_alignments else (sum(index for index, _ in picks) % 2,):
                sizes = self.fitted({name: pair[aligned] for name, (_, pair) in zip(self.base, picks, strict=True)})
                if self.elements(sizes) < 2**26:
                    yield sizes

    def classes(self, fixed: Sizes | None = None) -> list[Sizes]:
        """A short list that takes each dimension through its size classes, with enough rows to plant things in."""
        fixed = fixed or {}
        found = [self.base | fixed]
        for name, size in self.dimensions.items():
            widths = (21, 1501, 4096, *[9001] * (size.up_to > 2**14), size.up_to + 3)
            for turn, length in enumerate((1, 5, 70, 272) if size.is_rows else widths):
                chosen = {name: self.fit(name, length)} | fixed
                found.append(self.with_companions(chosen, turn, rows=(7, 19, 11, 37)))
        return distinct(found)

    def of(self, *, rows: int, width: int) -> Sizes:
        return self.fitted({name: rows if size.is_rows else width for name, size in self.dimensions.items()})

    def in_groups(self, *, rows: int, width: int) -> Sizes:
        """The same, with two more whole groups of any rows that come in groups."""
        sizes = self.of(rows=rows, width=width)
        return self.fitted(
            sizes | {name: rows + 2 * size.group for name, size in self.dimensions.items() if size.group > 1}
        )

    def one_row(self, sizes: Sizes) -> Sizes:
        """`sizes` for a single token, which is by custom the first dimension of rows."""
        return sizes | {name: self.fit(name, 1) for name in self.row_dimensions[:1]}

    def corners(self, fixed: Sizes | None = None) -> list[Sizes]:
        """Where launchers keep a separate path: whole tiles, one token at a model's width, a long run of rows."""
        widths = {name: self.fit(name, max(size.model, default=2048)) for name, size in self.dimensions.items()}
        decoding = self.one_row(widths | {name: self.base[name] for name in self.row_dimensions})
        many = [self.of(rows=7, width=100) | {name: self.fit(name, MANY_ROWS)} for name in self.row_dimensions]
        return distinct(sizes | (fixed or {}) for sizes in (self.whole_tiles, decoding, *many))

    def large(self) -> list[Sizes]:
        """Ragged shapes that are large in two ways at once, or as long as a vocabulary."""
        two_dimensional = len(self.dimensions) == 2
        found = [self.of(rows=LARGE_ROWS, width=1040 if two_dimensional else 40)]
        if two_dimensional:
            found += self.widest(LARGE_BATCH, VOCABULARY)
        for name in self.row_dimensions:
            if max(self.dimensions[name].model, default=0) >= VOCABULARY:
                found.append(self.of(rows=3, width=3) | {name: self.fit(name, VOCABULARY + 37)})
        return distinct(found)

    def ragged_decoding(self) -> list[Sizes]:
        """One token against a matrix that is both tall and deep, where launchers split the sum."""
        return [self.one_row(self.of(rows=MANY_ROWS, width=2101))] if len(self.row_dimensions) > 1 else []

    def ragged_models(self) -> list[Sizes]:
        """Next to a model's sizes, where its path through a launcher meets an edge in every dimension."""
        return [self.fitted({name: length + 3 for name, length in sizes.items()}) for sizes in self.model_ends()]

    def widest(self, rows: int, most: int = 2**31) -> Iterator[Sizes]:
        for name, size in self.dimensions.items():
            if not size.is_rows:
                yield self.of(rows=rows, width=3) | {name: self.fit(name, min(size.up_to, most) + 3)}

    def models(self) -> list[Sizes]:
        if not any(size.model for size in self.dimensions.values()):
            return []
        lengths = [size.model or (self.base[name],) for name, size in self.dimensions.items()]
        return [self.fitted(dict(zip(self.base, picks, strict=True))) for picks in itertools.product(*lengths)]

    def model_ends(self) -> list[Sizes]:
        models = self.models()
        return distinct(models[:1] + models[-1:])

    def tall(self, length: int) -> Iterator[Sizes]:
        for name in self.row_dimensions:
            yield self.of(rows=3, width=3) | {name: self.fit(name, max([length, *self.dimensions[name].model]))}

    def past_int32(self) -> Iterator[Sizes]:
        """For each tensor with rows and a second dimension, a shape that gives it more than 2^31 elements."""
        found: list[Sizes] = []
        for tensor, (_, powers) in self._growth.items():
            used = [name for name, power in powers.items() if power]
            rows = [name for name in used if self.dimensions[name].is_rows]
            if len(used) < 2 or not rows or any(self.elements(sizes, tensor) > 2**31 for sizes in found):
                continue
            across = 2 ** (13 // (len(used) - 1))
            sizes = self.fitted({name: across if name in used else 2 for name in self.dimensions})
            sizes[rows[0]] = self.fit(rows[0], PAST_INT32 * sizes[rows[0]] // self.elements(sizes, tensor) + 1)
            if self.elements(sizes) < 3 * 2**31:
                found.append(sizes)
                yield sizes
        if len(self.dimensions) == 2 and len(self.row_dimensions) == 1:  # narrow and wide rows may each have a kernel
            (name,) = self.row_dimensions
            for sizes in (self.of(rows=3, width=128), *self.widest(3)) if found else ():
                yield sizes | {name: self.fit(name, PAST_INT32 * sizes[name] // self.elements(sizes) + 1)}

    @cached_property
    def _constants(self) -> set[int]:
        """Axes and integer arguments that no run of rows changes. One that equalled a period would be taken for it."""

        def numbers(sizes: Sizes) -> list[tuple[str, int]]:
            scalars = build(self.contract, Case(self.contract.name, "exact", "probe", sizes), seed=0).scalars
            axes = [(name, length) for name, shape in self._shapes(sizes).items() for length in shape]
            return axes + [("", value) for value in scalars.values() if type(value) is int]

        taller = self.base | {name: 2 * self.base[name] for name in self.row_dimensions}
        lengths = {
            -(-taller[name] // rows) for name in self.row_dimensions for rows in (1, self.dimensions[name].group)
        }
        constants = set()
        for (name, length), (_, later) in zip(numbers(self.base), numbers(taller), strict=True):
            if length == later:
                constants.add(length)
            elif name and later not in lengths:
                raise UsageError(
                    f"an axis of `{name}` follows a `tc.rows` size without being equal to it: use `tc.size`"
                )
        return constants

    def periods(self, sizes: Sizes) -> Sizes:
        """For each long run of rows, a prime number of rows or groups that shares no factor with any other size."""
        chosen: Sizes = {}
        free = [prime for prime in PRIMES if not any(_could_yield(length, prime) for length in sizes.values())]
        for least, most in ((61, 83), (11, 31)):
            chosen, unused = {}, list(free)
            for name in (name for name in self.row_dimensions if sizes[name] > 2 * least):
                group = self.dimensions[name].group
                fitting = (prime for prime in unused if least <= prime * group and prime <= most)
                if prime := next((each for each in fitting if not {each, each * group} & self._constants), None):
                    unused.remove(prime)
                    chosen |= {name: prime * group} if sizes[name] > prime * group else {}
            if self.elements(sizes | chosen) <= 2**20:
                break
        return chosen


def distinct(shapes: Iterable[Sizes]) -> list[Sizes]:
    return list({tuple(sizes.values()): sizes for sizes in shapes}.values())


def _could_yield(length: int, prime: int) -> bool:
    """Whether an axis derived from `length`, as its half or its number of groups, could be `prime` long."""
    return length % prime == 0 or any(-(-length // 2**shift) == prime for shift in range(1, 9))
