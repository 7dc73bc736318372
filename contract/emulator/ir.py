"""Reading the text of a Triton IR module. Triton's bindings can walk a module but hide most attributes."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

import ml_dtypes
import numpy as np

DTYPES: dict[str, np.dtype[Any]] = {
    "i1": np.dtype(bool),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f8E4M3FN": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8E5M2": np.dtype(ml_dtypes.float8_e5m2),
}

Use = Literal["load", "store", "atomic"]
USES: tuple[Use, ...] = get_args(Use)

_VALUE = r"%[\w.$-]+(?:#\d+)?"
_OPERATION = re.compile(r'(?:(%[^=]*) = )?"?([a-z_]+(?:\.\w+)+)"?(.*)')
_TYPE = re.compile(rf"(?:tensor<((?:\d+x)*))?(!tt\.ptr<)?({'|'.join(DTYPES)})\b")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_TRAILING_LOCATION = re.compile(r" loc\((#loc\d*)\)$")
_LIBRARY_FILE = re.compile(r"[/\\]triton[/\\]language[/\\]")


class Type(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]  # of the elements, or of what they point to
    is_pointer: bool


@dataclass(eq=False)
class Op:
    name: str
    results: list[str]
    operands: list[str]
    text: str
    types: list[Type]  # as the signature lists them: an operand's comes first and the result's last
    source: str = ""
    regions: list[list[Block]] = field(default_factory=list)
    dead: list[str] = field(default_factory=list)  # values that nothing needs after this operation
    run: Callable[..., Any] | None = None

    def attribute(self, name: str, default: str = "") -> str:
        found = re.search(rf'\b{name} = "?([\w.-]+)', self.text)
        return found[1] if found else default

    @cached_property
    def keyword(self) -> str:
        """The word after the name, such as a comparison's predicate."""
        return self.text.split()[0].rstrip(",")

    @cached_property
    def axis(self) -> int:
        """As an axis of the emulator's arrays, whose first is the program."""
        return int(self.attribute("axis")) + 1

    @cached_property
    def is_volatile(self) -> bool:
        return self.attribute("isVolatile") == "true"

    @cached_property
    def listens(self) -> bool:
        """Whether this, or something inside it, lets a program learn what another did."""
        return any(
            op.is_volatile or (op.name.startswith("tt.atomic") and op.results[0] not in op.dead) for op in self.walk()
        )

    @cached_property
    def may_wait(self) -> bool:
        return self.listens or any(op.name == "tt.call" for op in self.walk())

    @cached_property
    def captured(self) -> set[str]:
        """Values that the regions use and that are defined outside them."""
        blocks = [block for region in self.regions for block in region]
        used = {name for block in blocks for op in block.ops for name in (*op.operands, *op.captured)}
        defined = {name for block in blocks for op in block.ops for name in op.results}
        return used - defined - {name for block in blocks for name in block.arguments}

    def walk(self) -> Iterator[Op]:
        yield self
        for region in self.regions:
            for block in region:
                for op in block.ops:
                    yield from op.walk()


@dataclass
class Block:
    label: str
    arguments: list[str]
    ops: list[Op] = field(default_factory=list)


@dataclass(eq=False)
class Module:
    functions: dict[str, Op]
    entry: Op

    @cached_property
    def ops(self) -> list[Op]:
        return [op for function in self.functions.values() for op in function.walk()]

    @cached_property
    def largest_block(self) -> int:
        return max((math.prod(type.shape) for op in self.ops for type in op.types), default=1)

    @cached_property
    def atomics(self) -> list[Op]:
        return [op for op in self.ops if op.name.startswith("tt.atomic")]

    @cached_property
    def synchronizes(self) -> bool:
        """Whether a program may take a lock or wait for another."""
        return any(function.listens for function in self.functions.values())

    @cached_property
    def may_depend_on_order(self) -> bool:
        """Without a race. Integer updates of one kind give the same in any order."""
        kinds = {op.keyword for op in self.atomics}
        return self.synchronizes or len(kinds) > 1 or bool(kinds & {"fadd", "exch"}) or "tt.atomic_cas" in self.names

    @cached_property
    def names(self) -> set[str]:
        return {op.name for op in self.ops}

    @cached_property
    def uses_of_parameters(self) -> list[set[Use]]:
        """For each parameter, the kinds of access whose addresses may come from it."""
        parameters = self.entry.regions[0][0].arguments
        sources: dict[str, set[str]] = {}
        for op in self.ops:
            blocks = [block for region in op.regions for block in region if op.name != "tt.func"]
            flowing = [name for block in blocks for name in block.ops[-1].operands] + op.operands
            for name in (*op.results, *(name for block in blocks for name in block.arguments)):
                sources.setdefault(name, set()).update(flowing[:1] if op.name == "tt.addptr" else flowing)
        traceable = len(self.functions) == 1 and not any(
            op.name == "tt.int_to_ptr" or (op.name.startswith("cf.") and "(" in op.text) for op in self.ops
        )
        uses: list[set[Use]] = [set() for _ in parameters]
        for use in USES:
            reached = {op.operands[0] for op in self.ops if op.name.startswith(f"tt.{use}")}
            while more := {source for name in reached for source in sources.get(name, ())} - reached:
                reached |= more
            for name, kinds in zip(parameters, uses, strict=True):
                if name in reached or (reached and not traceable):
                    kinds.add(use)
        return uses


def parse(text: str, file: str) -> Module:
    """`file` holds the kernel now. Triton's cache goes by source text, so the IR may name another copy of it."""
    aliases = dict(re.findall(r"^(#loc\d*) = loc\((.*)\)$", text, re.MULTILINE))
    cached_file = aliases.get("#loc", "").rpartition('":')[0]
    aliases = {
        alias: place.replace(f'{cached_file}":', f'"{file}":') for alias, place in aliases.items() if cached_file
    }
    top = Op("module", [], [], "", [], regions=[[Block("", [])]])
    open_ops = [top]
    for line in text[text.index("\n", text.index("module ")) + 1 :].splitlines():
        line, source = line.strip(), ""
        if location := _TRAILING_LOCATION.search(line):
            line, source = line[: location.start()], _source(location[1], aliases)
        owner = open_ops[-1]
        if line.startswith("}"):
            if line.endswith("{"):
                owner.regions.append([Block("", [])])
            elif open_ops.pop() is top:
                break
            else:
                owner.types += _types(line)
                owner.source = source
        elif line.startswith("^"):
            block = Block(re.split(r"[(:]", line)[0], re.findall(rf"({_VALUE}):", line))
            owner.regions[-1] = [*(each for each in owner.regions[-1] if each.ops), block]
        elif line:
            op = _operation(line, source)
            owner.regions[-1][-1].ops.append(op)
            if op.regions:
                open_ops.append(op)
    functions = {callee(op): op for op in top.regions[0][0].ops}
    for function in functions.values():
        for op in list(function.walk()):
            for region in op.regions:
                _finish(region)
    return Module(functions, next(op for op in functions.values() if op.keyword == "public"))


def callee(op: Op) -> str:
    return re.findall(r'@("[^"]*"|[\w.$]+)', op.text)[0]


def successors(op: Op) -> list[tuple[str, list[str]]]:
    """Where a branch goes, and with which values."""
    return [(label, re.findall(_VALUE, passed)) for label, passed in re.findall(r"(\^\w+)(\([^)]*\))?", op.text)]


def _operation(line: str, source: str) -> Op:
    (defined, name, text), *_ = _OPERATION.findall(line)
    results = []
    for result, count in re.findall(rf"({_VALUE})(?::(\d+))?", defined):
        results += [f"{result}#{index}" for index in range(int(count))] if count else [result]
    bare = _STRING.sub("", text)
    if name == "tt.func":
        parameters = re.findall(rf"({_VALUE}): ([^\s,]+)", bare)
        types = [_types(f": {type}")[0] for _, type in parameters]
        return Op(name, [], [], text, types, regions=[[Block("", [parameter for parameter, _ in parameters])]])
    bound = re.findall(rf"({_VALUE}) =", bare)
    operands = [value for value in re.findall(_VALUE, bare) if value not in bound]
    return Op(name, results, operands, text, _types(bare), source, [[Block("", bound)]] if line.endswith("{") else [])


def _types(text: str) -> list[Type]:
    signature = re.sub(r"\{[^{}]*\}", "", text).partition(": ")[2]
    return [
        Type(tuple(map(int, shape.split("x")[:-1])), DTYPES[element], bool(pointer))
        for shape, pointer, element in _TYPE.findall(signature)
    ]


def _finish(region: list[Block]) -> None:
    """Add the terminators that the text leaves out, and note where each value dies so that its memory is reused."""
    for block in region:
        if not block.ops or not re.search(r"\.(yield|return|condition|br|cond_br)$", block.ops[-1].name):
            block.ops.append(Op("scf.yield", [], [], "", []))
    for block in region:
        needed = {name for other in region if other is not block for op in other.ops for name in _uses(op)}
        local = {name for op in block.ops for name in op.results}
        for op in reversed(block.ops):
            op.dead = [name for name in {*_uses(op), *op.results} if name in local and name not in needed]
            needed.update(_uses(op))


def _uses(op: Op) -> tuple[str, ...]:
    return (*op.operands, *op.captured)


def _source(alias: str, aliases: dict[str, str]) -> str:
    """The innermost `file:line` outside Triton's own library."""
    location = aliases.get(alias, "")
    if place := re.match(r'"(.*)":(\d+):\d+', location):
        return "" if _LIBRARY_FILE.search(place[1]) else f"{place[1]}:{place[2]}"
    return next(filter(None, (_source(inner, aliases) for inner in re.findall(r"#loc\d*", location))), "")
