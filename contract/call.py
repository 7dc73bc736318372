"""One guarded call of a kernel: placing its inputs, running it, and the rules that hold for every call."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch

from tf_contract import blocks
from tf_contract.autotuning import Tuning, UnusableConfiguration
from tf_contract.emulator.findings import EmulatorFinding, Unsupported
from tf_contract.emulator.session import Session
from tf_contract.errors import Broken, NotRunHere, broken
from tf_contract.faults import INPUTS_STAY, NO_STRAY_ACCESS, OWN_STORAGE, finding_for
from tf_contract.formats import Output
from tf_contract.guards import Guarded, GuardedAllocations
from tf_contract.inputs import Inputs
from tf_contract.layouts import LAYOUTS
from tf_contract.reports.record import ChipUse, Kind
from tf_contract.turns import ROOM_FOR_LIGHT_CASES

Outputs = dict[str, torch.Tensor]
Context = AbstractContextManager[None]
SIGNATURE = "the kernel returns what its signature says"
MOST_FILLED = 2**18  # elements of an input, in a sampled case


class Refused(Broken):
    """The kernel raised an ordinary exception, which is right only where the contract asks for a refusal."""


@dataclass
class Bench:
    """The kernel under test and the device that it runs on. On the CPU, that is the emulator."""

    kernel: Callable[..., Any]
    device: torch.device
    tuning: Tuning = field(default_factory=Tuning)
    compiled: dict[str, ChipUse] = field(default_factory=dict)  # what the launches need on the chip of the case

    @property
    def emulated(self) -> bool:
        return self.device.type == "cpu"

    def synchronize(self) -> None:
        if not self.emulated:
            torch.cuda.synchronize()


class Call:
    def __init__(self, bench: Bench, inputs: Inputs, poison: int, *, backwards: bool = False) -> None:
        self.bench, self.inputs = bench, inputs
        self.sampled = bench.emulated and inputs.case.emulation == "sampled"
        if self.sampled:  # most memory then stays unwritten, and zero is a harmless index
            poison = 0
        self.session = Session(
            skipped=frozenset({"order"}),
            in_harness=True,
            undefined_byte=poison,
            backwards=backwards,
            sampled=self.sampled,
        )
        self.allocations = GuardedAllocations(bench.device, poison)
        self.slots: dict[str, Guarded] = {}
        self._blocks: dict[str, torch.Tensor] = {}
        for order, (name, array) in enumerate(inputs.arrays.items()):
            shape, layout = inputs.full_shape(array.shape), inputs.case.layouts.get(name, "dense")
            placement, dtype = LAYOUTS[layout](shape, order), blocks.torch_dtype(array.dtype)
            self.slots[name] = Guarded(f"`{name}`", shape, dtype, placement, bench.device, poison, layout)
        # The same objects at every call, as a model's weights are, so that a copy kept by identity goes stale.
        self._tensors = {name: slot.tensor.detach() for name, slot in self.slots.items()}
        self.load(inputs)

    def load(self, inputs: Inputs, *, before_copying: Callable[[], None] = lambda: None) -> None:
        """Put the values of `inputs` into the tensors, which stay where they are."""
        self.inputs = inputs
        filled = {name: array for name, array in inputs.arrays.items() if name not in inputs.contract.writes}
        if self.sampled:  # no value is judged, but small tensors may hold indices or lengths
            filled = {name: array for name, array in filled.items() if self.slots[name].tensor.numel() <= MOST_FILLED}
        self._blocks = {name: blocks.upload(array, self.bench.device) for name, array in filled.items()}
        before_copying()
        for name, block in self._blocks.items():
            tensor = self.slots[name].tensor
            if inputs.case.layouts.get(name) == "broadcast":
                tensor, block = tensor[:1], block[:1]
            blocks.fill(tensor, block)

    def run(self, *, first_call: bool = False) -> Outputs:
        outputs = self.start(first_call=first_call)
        self.finish(outputs)
        return outputs

    def start(self, *, first_call: bool = False, guarded: bool = True, within: Context | None = None) -> Outputs:
        """Call the kernel without waiting for the device."""
        tensors = self._tensors
        with self._blaming_the_kernel(), _keeping_quiet(), ExitStack() as stack:
            stack.enter_context(self.bench.tuning.in_charge(first_call=first_call))
            if guarded:
                stack.enter_context(self.allocations)
            if self.bench.emulated:
                for name, tensor in tensors.items():
                    self.session.declare(tensor)
                    if name in self.inputs.contract.writes:
                        self.session.mark_unwritten(tensor)
                stack.enter_context(self.session.active())
            stack.enter_context(within or nullcontext())
            try:
                returned = self.bench.kernel(*(self.inputs.arguments | self.inputs.scalars | tensors).values())
            finally:
                self.session.raise_what_was_caught()
        for name, tensor in tensors.items():
            if (tensor.shape, tensor.stride()) != (self.slots[name].tensor.shape, self.slots[name].tensor.stride()):
                raise broken("wrong result", INPUTS_STAY, f"`{name}` was reshaped in place")
        contract = self.inputs.contract
        written = {name: tensors[name] for name in (*contract.writes, *contract.updates)}
        return written if self.inputs.case.procedure == "refuse" else self._validated(returned) | written

    def finish(self, outputs: Outputs) -> None:
        """Wait for the device, and check the memory around the call."""
        with self._blaming_the_kernel():
            self.bench.synchronize()
            for name, tensor in outputs.items() if self.bench.emulated else ():
                self.session.check_defined(f"`{name}`", tensor)
        flags: list[tuple[blocks.Flag, tuple[Kind, str, str]]] = [
            (flag, ("bad access", NO_STRAY_ACCESS, f"memory around or between {slot.name} was written"))
            for slot in (*self.slots.values(), *self.allocations.made)
            for flag in slot.spills()
        ]
        flags += [
            (flag, ("wrong result", INPUTS_STAY, f"`{name}` was changed"))
            for name, block in self._blocks.items()
            if name not in self.inputs.contract.updates
            for flag in blocks.differences(self.slots[name].tensor, block)
        ]
        if fault := blocks.first_raised(flags):
            raise broken(*fault)

    @contextmanager
    def _blaming_the_kernel(self) -> Iterator[None]:
        try:
            yield
        except (Broken, Unsupported, UnusableConfiguration):
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, torch.OutOfMemoryError) and (self.inputs.case.heavy or _gpu_is_crowded()):
                raise NotRunHere("needs more GPU memory") from None
            finding = finding_for(error)
            ordinary = finding.kind == "raised" and not isinstance(error, EmulatorFinding)
            raise (Refused if ordinary else Broken)(finding) from None

    def _validated(self, returned: Any) -> Outputs:
        wanted = self.inputs.returned()
        if not wanted:
            return {}
        values = [returned] if len(wanted) == 1 else returned
        if not isinstance(values, tuple | list) or len(values) != len(wanted):
            got = f"{len(values)} values" if isinstance(values, tuple | list) else type(values).__name__
            raise broken("wrong result", SIGNATURE, f"it returned {got}, not ({', '.join(wanted)})")
        outputs = dict(zip(wanted, values, strict=True))
        for name, value in outputs.items():
            if complaint := self._complaint(value, wanted[name]):
                raise broken("wrong result", SIGNATURE, f"`{name}` {complaint}")
            for slot in self.slots.values():
                if shares_storage(value, slot.tensor):
                    raise broken("wrong result", f"{OWN_STORAGE} with inputs", f"`{name}` lies in {slot.name}")
        return outputs

    def _complaint(self, value: Any, wanted: Output) -> str:
        if not isinstance(value, torch.Tensor):
            return f"is a {type(value).__name__}, not a tensor"
        dtypes = [blocks.torch_dtype(format.dtype) for format in wanted.formats]
        if value.dtype not in dtypes:
            return f"is {value.dtype}, not {' or '.join(map(str, dtypes))}"
        if value.shape != wanted.shape:
            return f"has shape {list(value.shape)}, not {list(wanted.shape)}"
        if value.device != self.bench.device:
            return f"is on {value.device}, not on the inputs' device"
        return "" if value.layout == torch.strided else f"has the layout {value.layout}"


def shares_storage(a: torch.Tensor, b: torch.Tensor) -> bool:
    first, second = sorted((a.untyped_storage(), b.untyped_storage()), key=torch.UntypedStorage.data_ptr)
    return bool(a.numel() and b.numel()) and second.data_ptr() < first.data_ptr() + first.nbytes()


def _gpu_is_crowded() -> bool:
    return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() < ROOM_FOR_LIGHT_CASES


@contextmanager
def _keeping_quiet() -> Iterator[None]:
    """A worker's standard output is a file, so even a C extension's `printf` shows in its size."""
    sys.stdout.flush()
    before = os.fstat(1).st_size
    yield
    sys.stdout.flush()
    if printed := os.fstat(1).st_size - before:
        text = os.pread(1, min(printed, 200), before).decode(errors="replace")
        raise broken("misbehaved", "a kernel prints nothing", f"it printed {text!r}")
