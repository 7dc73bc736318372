"""What a case does with its inputs: call once, call again, call on a side stream, replay a graph, expect a refusal."""

import re
import zlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from tf_contract import blocks
from tf_contract.call import Bench, Call, Outputs, Refused, shares_storage
from tf_contract.cross_compiling import compiling_for
from tf_contract.errors import Broken, NotRunHere, broken
from tf_contract.faults import FITS_THE_CHIP, OWN_STORAGE
from tf_contract.formats import is_float, widen
from tf_contract.inputs import Inputs, build, with_other_values
from tf_contract.interval import show
from tf_contract.layouts import Shape
from tf_contract.oracle import Oracle, first_of, mismatch
from tf_contract.planned import Procedure
from tf_contract.stream_rules import CAPTURABLE, CURRENT_STREAM, watching

# 0xFF is NaN in every float format; 0x7F is huge, which a maximum that drops NaN still picks up.
POISONS = (0xFF, 0x7F)
GPU_REPEATS = {"quick": 10, "nightly": 200}
SLEEP_CYCLES = 40_000_000  # some 20 ms: far longer than a launcher takes to queue its work


class Trial:
    """One case on one bench."""

    def __init__(self, bench: Bench, inputs: Inputs, seed: int, profile: str) -> None:
        self.bench, self.inputs, self.seed, self.profile = bench, inputs, seed, profile
        self.case, self.oracle = inputs.case, Oracle(inputs)
        self.poison = POISONS[zlib.crc32(self.case.address.encode()) % 2]
        self.shares: list[float] = []

    def run(self) -> None:
        procedures: dict[Procedure, Callable[[], object]] = {
            "once": self.once,
            "again": self.again,
            "alone": self.alone,
            "stream": self.stream,
            "graph": self.graph,
            "refuse": self.refuse,
            "once or refuse": self.once_or_refuse,
            "fit": self.fit,
        }
        procedures[self.case.procedure]()

    def _block_shapes(self) -> dict[str, Shape]:
        returned = {name: output.shape for name, output in self.inputs.returned(block=True).items()}
        return {name: array.shape for name, array in self.inputs.arrays.items()} | returned

    def judge(self, outputs: Outputs, context: str = "") -> None:
        shapes = self._block_shapes()
        for places in blocks.distinct_blocks(outputs, shapes, self.inputs.repeated_axes):
            block = {
                name: blocks.download(blocks.block_at(each, shapes[name], places)) for name, each in outputs.items()
            }
            try:
                share = self.oracle.judge(block, places)
            except Broken as error:
                error.finding.rule = f"{context} ({error.finding.rule})" if context else error.finding.rule
                raise
            self.shares += [] if share is None else [share]

    def once(self) -> Outputs:
        call = Call(self.bench, self.inputs, self.poison)
        outputs = call.run()
        if not call.sampled:
            self.judge(outputs)
        return outputs

    def again(self) -> None:
        call = Call(self.bench, self.inputs, POISONS[0])
        first = call.run(first_call=self.bench.tuning.choice == 0)
        self.judge(first)
        kept = {name: blocks.raw(tensor).clone().view(tensor.dtype) for name, tensor in first.items()}

        later = Call(self.bench, with_other_values(self.inputs, self.seed), POISONS[1], backwards=True)
        later.run()  # so that whatever the kernel remembers about these tensors is stale
        later.load(self.inputs)
        for turn in range(1 if self.bench.emulated else GPU_REPEATS["quick" if self.case.heavy else self.profile]):
            later = Call(self.bench, self.inputs, (0x00, *POISONS)[turn % 3]) if turn else later
            outputs = later.run()
            for name, tensor in outputs.items():
                if any(shares_storage(tensor, earlier) for earlier in first.values()):
                    raise broken("wrong result", f"{OWN_STORAGE} with earlier results", f"`{name}` does")
            try:
                _same_bits("equal inputs give equal bits, whatever memory held before", outputs, kept)
            except Broken as error:
                error.finding.source = later.session.last_atomic
                raise

    def alone(self) -> None:
        together = self.once()
        shapes = self._block_shapes()
        for dimension, size in self.inputs.contract.sizes.items():
            whole = self.case.periods.get(dimension, self.case.sizes[dimension])
            # Two right recipes agree on most elements, so a whole block of rows shows more than a few do.
            for count in sorted({1, 3, whole}) if size.isolated else ():
                count = -(-count // self.inputs.contract.multiple(dimension)) * self.inputs.contract.multiple(dimension)
                if count > whole or count == self.case.sizes[dimension]:
                    continue
                periods = {name: period for name, period in self.case.periods.items() if name != dimension}
                case = replace(self.case, sizes=self.case.sizes | {dimension: count}, periods=periods)
                few = build(self.inputs.contract, case, self.seed, salt="/alone")
                last = {name: _tail(self.inputs.arrays[name], array.shape) for name, array in few.arrays.items()}
                few = replace(few, arguments=self.inputs.arguments | last)
                outputs = Call(self.bench, few, self.poison).run()
                expected = {}
                for name, tensor in outputs.items():
                    spans = zip(tensor.shape, together[name].shape, shapes[name], strict=True)
                    expected[name] = together[name][
                        tuple(slice(None) if a == b else slice(c - a, c) for a, b, c in spans)
                    ]
                _same_bits("a row's result does not depend on the other rows", outputs, expected)

    def stream(self) -> None:
        call = self._warm_call()
        with torch.cuda.stream(torch.cuda.Stream()):
            # The inputs arrive late on this stream, so work queued on any other sees the old ones.
            call.load(self.inputs, before_copying=lambda: torch.cuda._sleep(SLEEP_CYCLES))
            outputs = call.start()
            seen = {name: blocks.raw(tensor).clone().view(tensor.dtype) for name, tensor in outputs.items()}
        call.finish(outputs)
        self.judge(seen, CURRENT_STREAM)

    def graph(self) -> None:
        call, graph = self._warm_call(), torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin()
            try:
                outputs = call.start(guarded=False)
                graph.capture_end()
            except (Broken, RuntimeError) as error:
                finding = error.finding if isinstance(error, Broken) else None
                detail = (finding.detail if finding else str(error)).partition("\n")[0]
                failure = broken("not capturable", CAPTURABLE, detail)
                failure.finding.source = finding.source if finding else ""
                raise failure from None
        self.bench.synchronize()
        for _ in range(2):  # a second replay shows state that only the first one finds fresh
            for tensor in outputs.values():
                blocks.raw(tensor).fill_(-1 if tensor.element_size() > 1 else 0xFF)
            call.load(self.inputs)
            graph.replay()
            call.finish(outputs)
            self.judge(outputs, "a replayed CUDA graph gives a fresh result")

    def _warm_call(self) -> Call:
        call = Call(self.bench, with_other_values(self.inputs, self.seed), self.poison)
        call.run()
        if self.bench.emulated:
            call.start(within=watching(capturing=self.case.procedure == "graph"))
            raise NotRunHere("needs a GPU")
        return call

    def refuse(self) -> None:
        call = Call(self.bench, self.inputs, self.poison)
        try:
            call.run()
        except Refused:
            call.finish({})
        else:
            raise broken("missing refusal", "the kernel refuses what its contract says it must", "it returned a result")

    def fit(self) -> None:
        try:
            Call(self.bench, self.inputs, self.poison).start(within=compiling_for(self.case.chip, self.bench.compiled))
        except Refused as error:
            # With nothing computed, a launcher's own exception may only be about the values that it finds.
            if not re.match(r"\w*Compil|PTXASError|RuntimeError: PassManager", error.finding.detail):
                raise NotRunHere(f"the launcher needs real results: {error.finding.detail}") from None
            raise Broken(replace(error.finding, kind="past a limit", rule=FITS_THE_CHIP)) from None
        if not self.bench.compiled:
            raise NotRunHere("no Triton launch to compile")

    def once_or_refuse(self) -> None:
        try:
            self.once()
        except Refused:
            self.bench.synchronize()


def _tail(array: np.ndarray, shape: Shape) -> np.ndarray:
    return array[tuple(slice(whole - part, None) for whole, part in zip(array.shape, shape, strict=True))]


def _same_bits(rule: str, outputs: Outputs, expected: Outputs) -> None:
    for name, tensor in outputs.items():
        if tensor.dtype == expected[name].dtype and torch.equal(blocks.raw(tensor), blocks.raw(expected[name])):
            continue
        differs = (blocks.raw(tensor) != blocks.raw(expected[name])).cpu().numpy()
        got, before = blocks.download(tensor), blocks.download(expected[name])
        if is_float(got):  # NaN is compared by class
            differs &= ~(np.isnan(got) & np.isnan(before))
        if differs.any():
            first = first_of(differs)
            now, then = (float(widen(np.asarray(array[first]))) for array in (got, before))
            raise mismatch(rule, name, differs, now, f"{show(then)}, as before")
