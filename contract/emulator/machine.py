"""Running a function's operations for a batch of programs, which splits wherever the programs take different paths."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from tf_contract.emulator import atomics, memory, reductions
from tf_contract.emulator.elementwise import FACTORIES, FUNCTIONS, mark_mirrored_clamps
from tf_contract.emulator.findings import EmulatorFinding, Unsupported
from tf_contract.emulator.floats import widen
from tf_contract.emulator.hints import checking_hint
from tf_contract.emulator.ir import Block, Module, Op, callee, successors
from tf_contract.emulator.rearranging import REARRANGEMENTS
from tf_contract.emulator.values import (
    Pointer,
    Undefined,
    Value,
    causes_of,
    data_of,
    merge,
    spelt_out,
    take,
    with_causes,
)
from tf_contract.formats import Array, is_float

if TYPE_CHECKING:
    from tf_contract.emulator.launch import Launch

Values = Sequence[Value]
_TERMINATOR = re.compile(r"cf\.(cond_)?br|.*\.(yield|return|condition)|tt\.func")
# An operand with this value decides the result alone, even if the other is undefined.
_ABSORBING = {"arith.andi": 0, "arith.muli": 0, "arith.ori": -1}


@dataclass(slots=True)
class Batch:
    launch: Launch
    programs: Array  # linear ids
    values: dict[str, Value] = field(default_factory=dict)

    def only(self, chosen: Array, names: Iterable[str]) -> Batch:
        return Batch(self.launch, self.programs[chosen], {name: take(self.values[name], chosen) for name in names})

    def defined(self, op: Op, value: Value, use: str) -> Any:
        if isinstance(value, Undefined):
            cause = self.launch.session.causes.descriptions[int(value.causes.max())]
            raise EmulatorFinding("undefined", f"an undefined value {use}: it comes from {cause}", op.source)
        return value

    def run(self, region: list[Block], arguments: Values, label: str | None = None) -> Values:
        """Run a region from its first block, or from `label`, and give the values that it ends with."""
        block = region[0] if label is None else next(block for block in region if block.label == label)
        values = self.values
        values.update(zip(block.arguments, arguments, strict=True))
        for op in block.ops:
            operands = [values[name] for name in op.operands]
            if op.run is None:
                break
            results = op.run(self, operands)
            if len(op.results) == 1 and type(results) is not list:
                values[op.results[0]] = results
            elif op.results:
                values.update(zip(op.results, results, strict=True))
            for name in op.dead:
                del values[name]
        if not op.name.startswith("cf."):
            return operands

        def jump(target: tuple[str, list[str]]) -> Callable[[Batch], Values]:
            return lambda batch: batch.run(region, [batch.values[name] for name in target[1]], target[0])

        paths = list(map(jump, successors(op)))
        return paths[0](self) if op.name == "cf.br" else self.branch(op, operands[0], list(values), *paths)

    def branch(self, op: Op, condition: Value, names: Iterable[str], *paths: Callable[[Batch], Values]) -> list[Value]:
        taken = self.defined(op, condition, "decides a branch")
        if np.count_nonzero(taken) in (0, len(taken)):
            return list(paths[0 if taken[0] else 1](self))
        sides = zip((np.flatnonzero(taken), np.flatnonzero(~taken)), paths, strict=True)
        return merge([(chosen, path(self.only(chosen, names))) for chosen, path in sides])

    def loop(
        self, op: Op, state: Values, test: Callable[[Batch, Values], Values], body: Callable[[Batch, Values], Values]
    ) -> list[Value]:
        """`test` gives whether to go on, and then the state. Programs that are done leave the batch."""
        batch, places = self, np.arange(len(self.programs))
        finished: list[tuple[Array, Values]] = []
        while True:
            condition, *state = test(batch, state)
            going = batch.defined(op, condition, "decides whether a loop goes on")
            if not (count := np.count_nonzero(going)):
                return merge([*finished, (places, state)]) if finished else state
            if count < len(going):
                done, kept = np.flatnonzero(~going), np.flatnonzero(going)
                finished.append((places[done], [take(value, done) for value in state]))
                batch, places, state = batch.only(kept, op.captured), places[kept], [take(v, kept) for v in state]
            self.launch.count_step(op)
            state = body(batch, state)

    def apply(self, op: Op, *arrays: Array) -> list[Array]:
        """Run a combiner, which is written for scalars, on every element of equally shaped arrays."""
        shape = arrays[0].shape
        if op.captured:
            shape = (len(self.programs), *shape[1:])
        flat = [spelt_out(array, shape).reshape(-1) for array in arrays]
        # Each element stands in for a program, so that branches in the combiner work as they do anywhere.
        if op.captured:
            batch = self.only(np.arange(len(flat[0])) // (len(flat[0]) // shape[0]), op.captured)
        else:
            batch = Batch(self.launch, np.broadcast_to(self.programs[0], flat[0].shape))
        return [spelt_out(data_of(x), flat[0].shape).reshape(shape) for x in batch.run(op.regions[0], flat)]


def _if(batch: Batch, op: Op, condition: Value) -> list[Value]:
    def path(index: int) -> Callable[[Batch], Values]:
        return lambda part: part.run(op.regions[index], []) if index < len(op.regions) else []

    return batch.branch(op, condition, op.captured, path(0), path(1))


def _for(batch: Batch, op: Op, *state: Value) -> list[Value]:
    start, stop, step = (batch.defined(op, value, "bounds a loop") for value in state[:3])

    def body(part: Batch, state: Any) -> Values:
        index, stop, step, *carried = state
        return [index + step, stop, step, *part.run(op.regions[0], [index, *carried])]

    def test(part: Batch, state: Any) -> Values:
        return [state[0] < state[1], *state]

    return batch.loop(op, [start, stop, step, *state[3:]], test, body)[3:]


def _while(batch: Batch, op: Op, *state: Value) -> list[Value]:
    before, after = op.regions
    return batch.loop(
        op, state, lambda part, state: part.run(before, state), lambda part, state: part.run(after, state)
    )


def _call(batch: Batch, op: Op, *arguments: Value) -> list[Value]:
    return list(
        Batch(batch.launch, batch.programs).run(batch.launch.module.functions[callee(op)].regions[0], arguments)
    )


def _program_id(batch: Batch, op: Op) -> Array:
    ids = batch.launch.coordinate(batch.programs, "xyz".index(op.keyword)).astype(np.int32)
    return ids if ids[0] != ids[-1] or np.count_nonzero(ids != ids[0]) else ids[:1]


def _print(batch: Batch, op: Op, *values: Value) -> None:
    arrays = [value.addresses() if isinstance(value, Pointer) else value for value in map(data_of, values)]
    for index, program in enumerate(batch.programs if batch.launch.first_pass else ()):
        mine = [(widen(x) if is_float(x) else x)[index % len(x)] for x in arrays]
        print(batch.launch.program_name(program), op.text.split('"')[1].strip(), *mine)


def _assert(batch: Batch, op: Op, condition: Value) -> None:
    if not (data_of(condition) | (causes_of(condition) != 0)).all():
        raise EmulatorFinding("assert", "a device assertion failed: " + op.text.split('"')[1], op.source)


def _nothing(batch: Batch, op: Op, *operands: Value) -> None:
    """A program's lanes already move in step."""


_WITH_BATCH: dict[str, Callable[..., Any]] = {
    "scf.if": _if,
    "scf.for": _for,
    "scf.while": _while,
    "tt.call": _call,
    "tt.get_program_id": _program_id,
    "tt.get_num_programs": lambda batch, op: np.array([batch.launch.grid["xyz".index(op.keyword)]], np.int32),
    "tt.load": memory.load,
    "tt.store": memory.store,
    "tt.atomic_rmw": atomics.read_modify_write,
    "tt.atomic_cas": atomics.compare_and_swap,
    "tt.reduce": reductions.reduce,
    "tt.scan": reductions.scan,
    "tt.map_elementwise": reductions.map_elementwise,
    "tt.histogram": reductions.histogram,
    "tt.dot": reductions.dot,
    "tt.dot_scaled": reductions.scaled_dot,
    "tt.print": _print,
    "tt.assert": _assert,
    **dict.fromkeys(("gpu.barrier", "ttg.barrier", "ttg.local_barrier", "llvm.intr.assume"), _nothing),
}


def _elementwise(op: Op) -> Callable[[Batch, Values], Value]:
    function = FUNCTIONS.get(op.name) or FACTORIES[op.name](op)

    def run(batch: Batch, operands: Values) -> Value:
        for operand in operands:
            if type(operand) is Undefined:
                break
        else:
            return function(*operands)
        causes = reduce(np.maximum, map(causes_of, operands))
        if op.name in _ABSORBING:
            for operand in operands:
                data = data_of(operand)
                absorbs = data == np.array(_ABSORBING[op.name]).astype(data.dtype)
                causes = causes * ~(absorbs & (causes_of(operand) == 0))
        return with_causes(function(*map(data_of, operands)), causes)

    return run


def _runner(op: Op) -> Callable[[Batch, Values], Any]:
    if op.name in FUNCTIONS or op.name in FACTORIES:
        return _elementwise(op)
    if op.name in REARRANGEMENTS:
        rearrange = REARRANGEMENTS[op.name](op)
        return lambda batch, operands: rearrange(*operands)
    if op.name in _WITH_BATCH:
        function = _WITH_BATCH[op.name]
        return lambda batch, operands: function(batch, op, *operands)
    what = "inline PTX (tt.elementwise_inline_asm)" if "inline_asm" in op.name else f"the operation {op.name}"
    raise Unsupported(f"the emulator cannot run {what}", op.source)


def prepare(module: Module) -> Module:
    """Give each operation its function, or say which one cannot be run."""
    mark_mirrored_clamps(module.ops)
    for op in module.ops:
        if not _TERMINATOR.fullmatch(op.name):
            try:
                op.run = checking_hint(op, _runner(op))
            except Unsupported as error:  # a constant has no line of its own
                raise Unsupported(error.message, error.source or module.entry.source) from None
    return module
