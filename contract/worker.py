"""The jobs that a worker process does. Kernels run only here, since a CUDA fault poisons its process."""

import gc
import inspect
import time
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from tf_contract import controls, reproducer, saved
from tf_contract.autotuning import UnusableConfiguration
from tf_contract.call import Bench
from tf_contract.emulator.findings import Unsupported
from tf_contract.emulator.session import Session
from tf_contract.environment import describe_machine
from tf_contract.errors import Broken, NotRunHere, UsageError, describe, users_line
from tf_contract.faults import finding_for
from tf_contract.inputs import Inputs, build
from tf_contract.launches import Launched, LaunchLog
from tf_contract.planned import Case
from tf_contract.procedures import Trial
from tf_contract.registry import load_contracts
from tf_contract.reports.record import CaseRecord, Environment, Finding
from tf_contract.settings import Settings
from tf_contract.spec import Contract, Control
from tf_contract.targets import blaming, check_signature, load_kernel, source_line

SWEPT_CONFIGURATIONS = 4  # of an autotuner, on each case of gate `exact` in the quick profile


@dataclass
class Worker:
    settings: Settings
    gpu: int = 0
    still_alive: Callable[[], None] = lambda: None
    spoiled: bool = False  # this process must take no further job
    _kernels: dict[tuple[str, Control | None], Callable[..., Any]] = field(default_factory=dict)
    _launch_log: LaunchLog | None = None

    def machine(self) -> tuple[Environment, list[str]]:
        """Also gives the chip of each GPU."""
        environment = describe_machine(self.settings.device)
        gpus = range(torch.cuda.device_count() if environment.device == "cuda" else 0)
        return environment, ["sm_{}{}".format(*torch.cuda.get_device_capability(gpu)) for gpu in gpus]

    def free_memory(self) -> int:
        return torch.cuda.mem_get_info(self.device)[0]

    @cached_property
    def device(self) -> torch.device:
        if self.settings.device == "cpu":
            return torch.device("cpu")
        torch.cuda.set_device(self.gpu)
        return torch.device("cuda", self.gpu)

    def importing(self) -> AbstractContextManager[None]:
        """Modules often ask for the GPU as they are imported."""
        return (
            Session(skipped=frozenset({"undefined"}), in_harness=True).active()
            if self.device.type == "cpu"
            else nullcontext()
        )

    @cached_property
    def contracts(self) -> dict[str, Contract]:
        with self.importing():
            return {contract.name: contract for contract in load_contracts(self.settings).values()}

    def kernel(self, name: str, control: str | Control | None = None) -> Callable[..., Any]:
        contract = self.contracts[name]
        planted = (
            next(each for each in contract.controls if each.name == control) if isinstance(control, str) else control
        )
        if (name, planted) not in self._kernels:
            with self.importing():
                if planted is None:
                    self._kernels[name, None] = load_kernel(contract)
                else:
                    with blaming("it does not load"):
                        self._kernels[name, planted] = controls.planted(self.kernel(name), planted)
        return self._kernels[name, planted]

    def load(self, case: Case) -> str:
        """Import a kernel and check how it is called. Gives its place in the source."""
        contract = self.contracts[case.kernel]
        if contract.needs_gpu and self.device.type == "cpu":
            return ""
        kernel = self.kernel(case.kernel)
        check_signature(contract, kernel, list(build(contract, case, self.settings.seed).arguments))
        return source_line(kernel)

    def diff(self, name: str, control: str) -> str:
        return controls.diff_of(self.kernel(name), next(c for c in self.contracts[name].controls if c.name == control))

    def source(self, name: str) -> tuple[str, str, str]:
        """The file that defines a kernel, its text, and the kernel's name in it."""
        kernel = self.kernel(name)
        module, text = controls.source_of(kernel)
        return module.__file__ or "", text, getattr(inspect.unwrap(kernel), "__qualname__", "").partition(".")[0]

    def launches(self) -> list[Launched]:
        """The Triton launches since this was last called. The first call begins to note them."""
        self._launch_log = self._launch_log or LaunchLog()
        return self._launch_log.take()

    def export(self, case: Case, address: str, finding: Finding, file: str) -> tuple[bytes, dict[str, str], str]:
        """A case's inputs as the content of a file, as text and as a script."""
        inputs = build(self.contracts[case.kernel], case, self.settings.seed)
        content = saved.serialize(inputs, address, self.settings)
        return content, reproducer.as_text(inputs), reproducer.script(inputs, self.settings.seed, finding, file)

    def run(self, case: Case, control: str | Control | None = None) -> CaseRecord:
        started = time.perf_counter()
        record = CaseRecord(case.address, "pass", sampled=self.device.type == "cpu" and case.emulation == "sampled")
        bench = Bench(self.kernel(case.kernel, control), self.device, compiled=record.compiled)
        if case.chip:  # nothing runs, so the tensors may as well be the CPU's
            bench.device, record.sampled = torch.device("cpu"), False
        try:
            inputs = build(self.contracts[case.kernel], case, self.settings.seed)
            record.inputs_hash = inputs.digest()
            record.share = self._each_configuration(bench, inputs, record)
        except Broken as error:
            record.outcome, record.finding = "fail", error.finding
            error.finding.detail = f"{error.finding.detail} {bench.tuning}".strip()
        except NotRunHere as error:
            record.outcome, record.reason = "not run here", str(error)
        except (MemoryError, torch.OutOfMemoryError):
            record.outcome, record.reason = "not run here", "needs more memory"
        except Unsupported as error:
            record.outcome, record.reason = "not run here" if case.emulation == "sampled" else "error", str(error)
        except Exception as error:
            place = users_line(error)
            record.outcome = "error"
            record.reason = (
                str(error) if isinstance(error, UsageError) else describe(error)
            ) + f" (at {place})" * bool(place)
        self._tidy(case, record)
        record.sampled &= record.outcome != "not run here"
        record.seconds = round(time.perf_counter() - started, 4)
        return record

    def run_within(self, most_bytes: int, case: Case, control: str | Control | None) -> CaseRecord | None:
        """Gives nothing if the case wanted more GPU memory than that, whatever the launcher made of the refusal."""
        refusals = torch.cuda.memory_stats(self.device)["num_ooms"]
        torch.cuda.set_per_process_memory_fraction(most_bytes / torch.cuda.get_device_properties().total_memory)
        record = self.run(case, control)
        if not self.spoiled:
            torch.cuda.set_per_process_memory_fraction(1.0)
        return record if torch.cuda.memory_stats()["num_ooms"] == refusals else None

    def rehearse(self, case: Case) -> None:
        """Compile a case's launches for its chip. Whatever goes wrong will show when the case is run."""
        bench = Bench(self.kernel(case.kernel), self.device)
        inputs = build(self.contracts[case.kernel], case, self.settings.seed)
        trial = Trial(bench, inputs, self.settings.seed, self.settings.profile)
        while bench.tuning.choice < bench.tuning.count:
            with suppress(Exception, NotRunHere):
                trial.run()
            bench.tuning.choice += 1

    def _each_configuration(self, bench: Bench, inputs: Inputs, record: CaseRecord) -> float | None:
        trial, tuning = Trial(bench, inputs, self.settings.seed, self.settings.profile), bench.tuning
        record.measurements = trial.oracle.measurements  # it fills as the trial runs, so a failure keeps them
        unusable, choices = [], [0]
        for tuning.choice in choices:
            self.still_alive()
            try:
                trial.run()
            except UnusableConfiguration as error:
                unusable.append(error)
            if len(choices) == 1:
                others = list(range(1, tuning.count))
                if inputs.case.gate == "exact" and self.settings.profile == "quick" and others:
                    turn = zlib.crc32(inputs.case.address.encode()) % len(others)
                    others = (others[turn:] + others[:turn])[: None if unusable else SWEPT_CONFIGURATIONS - 1]
                choices += others
        if len(unusable) == len(choices):
            raise Broken(finding_for(unusable[0]))
        return max(trial.shares, default=None)

    def _tidy(self, case: Case, record: CaseRecord) -> None:
        if self.device.type == "cpu":
            return
        if record.finding and record.finding.kind == "not capturable":
            self.spoiled = True  # a failed capture leaves the stream and the allocator in its grip
            return
        try:
            torch.cuda.synchronize()
            if case.heavy or torch.cuda.memory_reserved() > 2**29:
                gc.collect()  # a failure's traceback keeps its tensors in a cycle
                torch.cuda.empty_cache()
        except RuntimeError as error:
            self.spoiled = True
            if record.outcome != "fail":
                record.outcome, record.finding, record.reason = "fail", finding_for(error), ""
