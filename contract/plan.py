"""Deriving the cases of all five gates from a contract."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tf_contract.errors import unknown
from tf_contract.formats import FLOAT_FORMATS, Array
from tf_contract.inputs import build
from tf_contract.planned import Case, Emulation, Procedure
from tf_contract.shapes import TALL, TALL_IN_BLOCKS, Shapes, Sizes, distinct
from tf_contract.spec import Contract, Extra, parameters_of, slug
from tf_contract.specials import plantable

MOST_EMULATED_ELEMENTS = 2**21
MOST_EMULATED_WORK = 2**25
# A few chosen cases are emulated past those limits, as nothing smaller takes their path through a launcher.
MOST_CHOSEN_ELEMENTS = 2**25
MOST_CHOSEN_WORK = 2**27
MOST_UNREPEATED_WORK = 2**24
MOST_WORK_FOR_EACH_INPUT = 2**21
HEAVY_ELEMENTS = 2**28
NIGHTLY_DRAWS = 3

Variant = dict[str, int]


class Planner:
    def __init__(self, contract: Contract, *, deep: bool = False) -> None:
        self.contract, self.deep = contract, deep
        self.shapes = Shapes(contract)
        choices = itertools.product(*(range(len(values)) for values in contract.variants.values()))
        self.variants = [dict(zip(contract.variants, choice, strict=True)) for choice in choices]
        self._turns = itertools.count()
        if not (contract.crossed or deep):  # neighbours then differ in every variant, so a few shapes see each value
            self.variants = _in_turn(self.variants, contract.variants)
        self._tags = {name: _tags(name, values) for name, values in contract.variants.items()}
        self.isolated = [name for name, size in contract.sizes.items() if size.isolated]
        # A third dimension multiplies the shapes and their cost, so cases that overlap share the shapes between them.
        self.thinned = len(contract.sizes) > 2 and not deep
        ends = self.shapes.model_ends()
        # Heavy cases take turns, so special values get only one such shape.
        self.models = [sizes for sizes in ends[:-1] if self.shapes.elements(sizes) <= HEAVY_ELEMENTS] + ends[-1:]
        self.large = [sizes for sizes in self.shapes.large() if self.shapes.elements(sizes) <= MOST_CHOSEN_ELEMENTS]
        self._arrays = [self._probe(variant) for variant in self.variants]
        # A variant that lacks an argument has one stride fewer to get wrong.
        self._fullest = [each for each in self.variants if len(self.arrays(each)) == max(map(len, self._arrays))]

    def _probe(self, variant: Variant) -> dict[str, Array]:
        inputs = build(self.contract, Case(self.contract.name, "exact", "probe", self.shapes.base, variant), seed=0)
        for name in (*self.contract.writes, *self.contract.updates):
            if name not in inputs.arrays:
                raise unknown(f"tensor argument of {self.contract.name}", name, inputs.arrays)
        return inputs.arrays

    def plan(self, chips: Sequence[str] = ()) -> list[Case]:
        """Every planned case. The list is the same on every machine."""
        self._turns = itertools.count()
        derived = (self.exact(), self.nan(), self.ties(), self.repeat(), self.limits())
        cases = [*itertools.chain(*map(self.extra, self.contract.cases)), *self.sparse(itertools.chain(*derived))]
        redrawn = [case for case in cases if self.deep and case.gate in ("nan", "ties") and not case.heavy]
        cases += [
            replace(case, label=f"{case.label}-draw{draw}") for draw in range(2, NIGHTLY_DRAWS + 1) for case in redrawn
        ]
        # The deep profile's extra cases take the same paths again, and would only repeat the launches.
        launching = Planner(self.contract).plan() if chips and self.deep else list(cases)
        cases += [fitting for chip in chips for fitting in self.fitting(chip, launching)]
        return list({case.address: case for case in cases if case.gate not in self.contract.waive}.values())

    def sparse(self, cases: Iterator[Case]) -> Iterator[Case]:
        """Of the small cases that differ only in their shape, the first and then every `one_in`-th."""
        seen: Counter[tuple[str, str]] = Counter()
        for case in cases:
            kind, small = (case.gate, case.label), case.work > 0 and case.emulation == "full"
            if self.deep or not small or seen[kind] % self.contract.one_in == 0:
                yield case
            seen[kind] += small

    def fitting(self, chip: str, cases: list[Case]) -> Iterator[Case]:
        """A launch depends on sizes, variants and layouts, and seldom on values."""
        plain = [case for case in cases if case.procedure == "once" and case.work and not case.plants]
        unlike = {repr((case.sizes, case.variant, case.layouts)): case for case in reversed(plain)}
        for case in reversed(unlike.values()):
            yield replace(case.compiled_for(chip), gate="limits", label=f"fits-{chip}-{case.label}")

    def arrays(self, variant: Variant) -> dict[str, Array]:
        return self._arrays[self.variants.index(variant)]

    def case(self, gate: str, label: str, sizes: Sizes, variant: Variant, *, chosen: bool = False, **how: Any) -> Case:
        elements, work = self.shapes.elements(sizes), self.shapes.work(sizes)
        most = (MOST_CHOSEN_ELEMENTS, MOST_CHOSEN_WORK) if chosen else (MOST_EMULATED_ELEMENTS, MOST_EMULATED_WORK)
        emulation: Emulation = "full"
        if elements > most[0] or work > most[1]:
            emulation = "sampled" if gate == "limits" else "none"
        tags = [self._tags[name][index] for name, index in variant.items()]
        defaults: dict[str, Any] = {
            "periods": {} if self.shapes.cheap(sizes) else self.shapes.periods(sizes),
            "emulation": emulation,
            "heavy": elements > HEAVY_ELEMENTS,
            "work": work,
        }
        return Case(self.contract.name, gate, "-".join([label, *filter(None, tags)]), sizes, variant, **defaults | how)

    def every_value(self) -> list[Variant]:
        """Variants among which each value occurs: all combinations, unless the contract has too many to cross."""
        if self.contract.crossed or self.deep:
            return self.variants
        count = max(map(len, self.contract.variants.values()), default=1)
        start = next(self._turns) * count % len(self.variants)
        return self.variants[start : start + count]

    def spread(self, shapes: list[Sizes], start: int = 0, *, crossed: bool = False) -> Iterator[tuple[Sizes, Variant]]:
        """Every variant at the first shape and one in turn at the others; the deep profile has all at all."""
        start += 0 if self.contract.crossed else next(self._turns) * len(shapes)
        for turn, sizes in enumerate(shapes):
            every = turn == 0 or crossed or self.deep
            for variant in self.every_value() if every else [self.variants[(start + turn) % len(self.variants)]]:
                yield sizes, variant

    def extra(self, extra: Extra) -> Iterator[Case]:
        if extra.refused:
            sizes = self.shapes.base | dict(extra.sizes)
            yield self.case("limits", extra.name, sizes, self.variants[0], extra=extra.name, procedure="refuse")
            return
        fixed = {name: self.shapes.fit(name, length) for name, length in extra.sizes.items()}
        emulated = distinct(self.shapes.classes(fixed) + self.shapes.corners(fixed))
        large = [sizes for sizes in self.large if sizes | fixed == sizes and sizes not in emulated]
        # A builder that asks for a variant has something to show about each one.
        crossed = bool(extra.build and self.contract.variants.keys() & parameters_of(extra.build).keys())
        models = distinct(sizes | fixed for sizes in self.models if sizes | fixed not in emulated)
        pairs = [
            *self.spread(emulated, crossed=crossed),
            *((sizes, self.variants[0]) for sizes in models + large),
        ]
        if crossed:
            pairs += [(emulated[0], variant) for variant in self.variants if (emulated[0], variant) not in pairs]
        only_a_shape = extra.build is None and len(fixed) == len(self.contract.sizes)
        for sizes, variant in pairs[:1] if only_a_shape and self.thinned else pairs:
            how: dict[str, Any] = {"extra": extra.name, "style": extra.style, "chosen": sizes in emulated + large}
            how["procedure"] = "again" if extra.gate == "repeat" else "once"
            case = self.case(extra.gate, extra.name, sizes, variant, **how)
            # A size that the author chose may list values, such as every bf16, which a shorter block would lose.
            whole = fixed if case.work <= MOST_UNREPEATED_WORK else {}
            yield replace(case, periods={name: period for name, period in case.periods.items() if name not in whole})

    def exact(self) -> Iterator[Case]:
        shapes = self.shapes
        swept = [shapes.base, *shapes.edges(), *shapes.crossed_classes(both_alignments=self.deep)]
        # Exact inputs see every dropped or doubled term. Random ones are for rounding, which depends less on the shape.
        for style, start, step in (("integers", 0, 1), ("normal", 1, 1 if self.deep else 5 if self.thinned else 3)):
            for sizes, variant in self.spread(swept[::step], start):
                yield self.case("exact", style, sizes, variant, style=style)
            for sizes in shapes.models():
                yield self.case("exact", style, sizes, self.variants[0], style=style)
        for sizes, variant in self.spread(shapes.classes()):
            yield self.case("exact", "positive", sizes, variant, style="positive")
        for sizes, variant in self.spread(shapes.corners(), crossed=True):
            yield self.case("exact", "integers", sizes, variant, style="integers")
        wide = shapes.widest(130, 2**16) if len(self.contract.sizes) == 2 else ()
        for sizes in (*wide, *self.large, *shapes.ragged_decoding()):
            yield self.case("exact", "integers", sizes, self.variants[0], style="integers", chosen=True)
        for sizes in shapes.ragged_models():
            yield self.case("exact", "integers", sizes, self.variants[0], style="integers")

    def plantable(self, variant: Variant) -> dict[str, list[str]]:
        """The specials that each input can hold."""
        formats = {name: FLOAT_FORMATS.get(array.dtype) for name, array in self.arrays(variant).items()}
        found = {name: plantable(format, self.contract.specials) for name, format in formats.items() if format}
        return {name: specials for name, specials in found.items() if specials and name not in self.contract.writes}

    def nan(self) -> Iterator[Case]:
        shapes = self.shapes
        for variant in self.every_value():
            for name, specials in self.plantable(variant).items():
                for special in specials:
                    yield self.case("nan", f"{special}-in-{name}", shapes.base, variant, plants={name: [special]})
        for turn, sizes in enumerate(distinct(shapes.classes() + shapes.corners() + self.models)):
            inputs = list(self._each_input(turn))
            if self.thinned and shapes.work(sizes) > MOST_WORK_FOR_EACH_INPUT and len(inputs) > 2:
                inputs = [inputs[0], inputs[1 + turn % (len(inputs) - 1)]]
            for variant, name, specials in inputs:
                # A single row has room for only one special at a time.
                lone = sizes == shapes.one_row(sizes) and name == next(iter(self.arrays(variant)))
                groups = {f"lone-{each}": [each] for each in specials} if lone else {"specials": specials}
                for label, some in groups.items():
                    how: dict[str, Any] = {"plants": {name: some}, "style": "integers"}
                    yield self.case("nan", f"{label}-in-{name}", sizes, variant, **how)

    def _each_input(self, turn: int) -> Iterator[tuple[Variant, str, list[str]]]:
        """Each input that can hold specials, once for each of its dtypes. The variants take turns to supply it."""
        seen, turn = set(), turn % len(self.variants)
        for variant in self.variants[turn:] + self.variants[:turn]:
            for name, specials in self.plantable(variant).items():
                if self.deep or (name, self.arrays(variant)[name].dtype) not in seen:
                    seen.add((name, self.arrays(variant)[name].dtype))
                    yield variant, name, specials

    def ties(self) -> Iterator[Case]:
        shapes = self.shapes.classes() + self.shapes.models()[:1]
        step = 2 if self.thinned else 1
        for start, style in enumerate(("ties", "negative")):
            for sizes, variant in self.spread(shapes[start % step :: step]):
                yield self.case("ties", "equal-values" if style == "ties" else style, sizes, variant, style=style)

    def repeat(self) -> Iterator[Case]:
        classes, ends = self.shapes.classes(), self.shapes.model_ends()
        widest = {name: size.up_to for name, size in self.contract.sizes.items() if self.thinned and not size.is_rows}
        shallow = [sizes for sizes in classes if all(sizes[name] <= most for name, most in widest.items())]
        again = shallow + self.shapes.corners() + ends
        procedures: dict[Procedure, list[Sizes]] = {"again": again, "stream": classes[::2]}
        if self.contract.parameters["graph_safe"]:
            procedures["graph"] = classes[::2] + ends[:1]
        if self.isolated:
            procedures["alone"] = classes + ends[-1:]
        for procedure, shapes in procedures.items():
            for sizes, variant in self.spread(shapes):
                yield self.case("repeat", procedure, sizes, variant, procedure=procedure)
        for sizes in self.large if self.isolated else ():
            yield self.case("repeat", "alone", sizes, self.variants[0], procedure="alone", chosen=True)
        # Two right recipes differ only next to a tie, so that is where a switch between them shows.
        for extra in self.contract.cases:
            for case in self.extra(extra) if extra.gate == "ties" else ():
                if any(case.sizes[name] > 64 for name in self.isolated if name not in extra.sizes):
                    yield replace(case, gate="repeat", label=f"alone-{case.label}", procedure="alone")

    def limits(self) -> Iterator[Case]:
        shapes, first = self.shapes, self.variants[0]
        for name, size in self.contract.sizes.items():
            for variant in self.every_value() if size.least == 0 else ():
                for sizes in (shapes.base, shapes.one_row(shapes.base)):
                    yield self.case("limits", "empty", sizes | {name: 0}, variant)
        yield from self._layouts()
        for sizes in shapes.tall(TALL):
            yield self.case("limits", "tall", sizes, first, style="integers", chosen=True)
        for sizes in shapes.tall(TALL_IN_BLOCKS):
            yield self.case("limits", "very-tall", sizes, first, style="integers")
        for sizes in shapes.past_int32():
            yield self.case("limits", "past-int32", sizes, first, style="integers")

    def _layouts(self) -> Iterator[Case]:
        shapes, first = self.shapes, self.variants[0]
        # With sizes that are multiples of 16, the layout alone decides whether a fast path applies.
        aligned, few = shapes.of(rows=144, width=272), shapes.in_groups(rows=3, width=272)
        for name, array in self.arrays(first).items():
            wide = sum(length > 1 for length in array.shape) > 1
            for layout in ("padded", "transposed", "misaligned", "stepped") if wide else ("stepped",):
                yield from self.laid_out(layout, aligned, first, name)
            for layout in ("far-rows", "far-columns") if wide else ("far-rows",):
                yield from self.laid_out(layout, few, first, name)
            for sizes in self._other_far_shapes(name) if wide else ():
                yield from self.laid_out("far-rows", sizes, first, name)
            if array.ndim and name not in self.contract.writes + self.contract.updates:
                yield from self.laid_out("broadcast", shapes.base, first, name)
        for layout in ("padded", "ragged", "misaligned", "transposed"):
            yield from self.laid_out(layout, few, self.variants[-1])
        for layout in ("padded", "misaligned"):
            yield from self.laid_out(layout, shapes.whole_tiles, first)
        for sizes, variant in zip(shapes.classes() + shapes.corners(), itertools.cycle(self._fullest)):
            # Neither stands for the other: many launchers copy a stepped tensor, and take a ragged one as it is.
            yield from self.laid_out("ragged", sizes, variant)
            yield from self.laid_out("stepped", sizes, variant)
        # A launcher that copies a strided argument may keep the copy.
        for sizes in distinct([shapes.base, shapes.one_row(shapes.base)]):
            for case in self.laid_out("stepped", sizes, self._fullest[0]):
                if case.procedure == "once":
                    yield replace(case, label=case.label.replace("stepped", "stepped-again", 1), procedure="again")
        for sizes in self.large:
            yield from self.laid_out("stepped", sizes, self._fullest[0], chosen=True)
        for sizes, variant in self.spread(shapes.classes()):
            for case in self.laid_out("fenced-after", sizes, variant):
                # The emulator checks the accesses of every case, so a fence shows it nothing new.
                yield case if sizes == shapes.base else replace(case, emulation="none")
        yield from self.laid_out("fenced-before", shapes.base, first)

    def _other_far_shapes(self, name: str) -> list[Sizes]:
        """Offsets are worked out anew on each path: for large tiles, and for wide rows or else for a single token."""
        shapes = self.shapes
        leads = name == next(iter(self.arrays(self.variants[0])))
        others = shapes.widest(3) if leads else [shapes.one_row(shapes.of(rows=3, width=272))]
        return [shapes.of(rows=144, width=272), *others]

    def laid_out(
        self, layout: str, sizes: Sizes, variant: Variant, only: str | None = None, *, chosen: bool = False
    ) -> Iterator[Case]:
        names = [only] if only else list(self.arrays(variant))
        procedures: dict[str, Procedure] = {"works": "once", "refused": "refuse", "either": "once or refuse"}
        if (procedure := procedures.get(self.contract.layouts.get(layout, "works"))) is None:
            return
        # Only a tensor with two real axes is sure to look different in another layout.
        visible = any(sum(length > 1 for length in self.arrays(variant)[name].shape) > 1 for name in names)
        if procedure == "refuse" and not (visible and min(sizes.values()) > 1):
            procedure = "once or refuse"
        how = {"chosen": chosen} | ({"heavy": True} if layout.startswith("far") else {})
        label = f"{layout}-{only}" if only else layout
        layouts = dict.fromkeys(names, layout)
        yield self.case("limits", label, sizes, variant, style="integers", layouts=layouts, procedure=procedure, **how)


def _in_turn(variants: list[Variant], values: Mapping[str, Sequence[object]]) -> list[Variant]:
    """The same combinations, in runs that each hold every value of every variant."""
    if not values:
        return variants
    longest = max(values, key=lambda name: len(values[name]))
    return sorted(
        variants,
        key=lambda each: ([(each[name] - each[longest]) % len(values[name]) for name in values], each[longest]),
    )


def _tags(name: str, values: Sequence[object]) -> list[str]:
    """Each value's part of an address. Two that were alike would make two cases one."""
    tags = [_tag(name, value) for value in values]
    return tags if len(set(map(str.lower, tags))) == len(tags) else [f"{name}{index}" for index in range(len(tags))]


def _tag(name: str, value: object) -> str:
    if value is None or isinstance(value, bool):
        return name if value else f"no-{name}"
    return slug(f"{name}{value}" if isinstance(value, int | float) else str(getattr(value, "__name__", value)))
