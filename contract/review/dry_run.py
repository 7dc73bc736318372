"""Taking a launcher's launches on a case, and running none of them."""

import re
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tf_contract.autotuning import UnusableConfiguration
from tf_contract.call import Bench, Call, Refused
from tf_contract.emulator import backend
from tf_contract.emulator.findings import Unsupported
from tf_contract.errors import Broken, NotRunHere
from tf_contract.inputs import Inputs
from tf_contract.launches import code_digest
from tf_contract.review.slices import digest_of

_OPTIONS = ("num_warps", "num_ctas", "num_stages", "maxnreg", "enable_fp_fusion", "launch_cooperative_grid")
_READS = {"item", "tolist", "numpy", "equal", "allclose", "nonzero", "__bool__", "__int__", "__float__", "__index__"}


@cache
def _code(ir: bytes) -> str:
    text, numbers = ir.decode(), dict[str, int]()
    nameless = re.sub(r'@(?:"[^"]*"|[\w.$]+)', lambda name: f"@{numbers.setdefault(name[0], len(numbers))}", text)
    return code_digest(nameless)


@dataclass
class _Notes(TorchFunctionMode):
    code: list[str] = field(default_factory=list)
    launches: list[object] = field(default_factory=list)
    complete: bool = True  # false if real results might have led to other launches
    storages: list[Any] = field(default_factory=list)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.complete &= getattr(func, "__name__", "") not in _READS
        return func(*args, **(kwargs or {}))

    def _described(self, value: Any) -> object:
        if not isinstance(value, torch.Tensor):
            return value
        storage = value.untyped_storage()
        if not any(storage is each for each in self.storages):
            self.storages.append(storage)
        which = next(at for at, each in enumerate(self.storages) if each is storage)
        return which, value.dtype, tuple(value.shape), value.stride(), value.storage_offset()

    def launch(self, source: Any, metadata: Any, ir: bytes, grid: tuple[int, ...], arguments: tuple[Any, ...]) -> None:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            values = [self._described(value) for _, value in backend.flat_arguments(source, arguments)]
        self.code.append(_code(ir))
        self.launches.append((grid, values, [getattr(metadata, option, None) for option in _OPTIONS]))


def dry_run(kernel: Any, inputs: Inputs) -> tuple[str, str, bool]:
    """Digests of the code and of the grids and arguments, under each autotuned configuration; and if that is all."""
    inputs = replace(inputs, case=replace(inputs.case, emulation="sampled"))
    bench, notes = Bench(kernel, torch.device("cpu")), _Notes()
    while bench.tuning.choice < bench.tuning.count:
        call = Call(bench, inputs, 0)
        notes.storages = [slot.tensor.untyped_storage() for slot in call.slots.values()]
        try:
            with notes:
                call.start(within=backend.installed(notes.launch))
        except (Broken, NotRunHere, Unsupported, UnusableConfiguration) as error:
            notes.launches.append(type(error).__name__)
            refusal = isinstance(error, Refused) and "refuse" in inputs.case.procedure
            notes.complete &= refusal or isinstance(error, UnusableConfiguration)
        bench.tuning.choice += 1
    return digest_of(notes.code) if notes.code else "", digest_of(notes.launches), notes.complete
