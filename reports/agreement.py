"""Whether the emulator gave the GPU's verdict, from one record of each."""

from collections.abc import Iterator
from dataclasses import dataclass

from tf_contract.reports.record import GATES, CaseRecord, KernelRecord, Run

_JUDGED = ("pass", "fail", "known")


@dataclass(frozen=True)
class Comparison:
    subject: str  # `kernel/gate`, or a control
    agrees: bool
    note: str = ""  # why they differ, or why a difference is set apart


def compare(gpu: Run, emulator: Run) -> list[Comparison]:
    theirs = {kernel.name: kernel for kernel in emulator.kernels}
    found = [
        Comparison(name, False, "only one record has this kernel")
        for name in sorted(theirs.keys() ^ {k.name for k in gpu.kernels})
    ]
    for kernel in gpu.kernels:
        if kernel.name in theirs:
            found += [each for gate in GATES if (each := _gate(kernel, theirs[kernel.name], gate))]
            found += _controls(kernel, theirs[kernel.name])
    return found


def _failed(cases: list[CaseRecord]) -> list[CaseRecord]:
    return [case for case in cases if case.outcome in ("fail", "known")]


def _gate(real: KernelRecord, emulated: KernelRecord, gate: str) -> Comparison | None:
    subject = f"{real.name}/{gate}"
    on_gpu, on_cpu = ([case for case in kernel.cases if case.gate == gate] for kernel in (real, emulated))
    if not on_gpu and not on_cpu:
        return None
    for cases, where in ((on_gpu, "GPU"), (on_cpu, "emulator")):
        outcomes = {case.outcome for case in cases}
        if "fail" not in outcomes and ("error" in outcomes or outcomes.isdisjoint(_JUDGED)):
            return Comparison(subject, False, f"the {where} could not judge it")
    hashes = {case.address: case.inputs_hash for case in on_gpu if case.inputs_hash}
    if other := next(
        (case for case in on_cpu if case.inputs_hash not in ("", hashes.get(case.address, case.inputs_hash))), None
    ):
        return Comparison(subject, False, f"{other.address} had different inputs")

    gpu_failures, cpu_failures = _failed(on_gpu), _failed(on_cpu)
    if bool(gpu_failures) == bool(cpu_failures):
        return Comparison(subject, True)
    if gpu_failures:
        emulated_in_full = {case.address for case in on_cpu if case.outcome == "pass" and not case.sampled}
        if missed := next((case for case in gpu_failures if case.address in emulated_in_full), None):
            return Comparison(subject, False, f"{missed.address} fails only on the GPU: {missed.finding}")
        return Comparison(subject, True, f"only a GPU can show it: {gpu_failures[0].address}")
    # The emulator sees a stray access in every case; a GPU sees it only where it meets an unmapped page.
    if alarm := next((case for case in cpu_failures if not case.finding or case.finding.kind != "bad access"), None):
        return Comparison(subject, False, f"{alarm.address} fails only on the emulator: {alarm.finding}")
    return Comparison(subject, True, f"a GPU hides it: {cpu_failures[0].finding}")


def _controls(real: KernelRecord, emulated: KernelRecord) -> Iterator[Comparison]:
    on_gpu, on_cpu = ({(each.gate, each.name): each.outcome for each in kernel.controls} for kernel in (real, emulated))
    for gate, name in on_gpu | on_cpu:
        subject, there, here = f"{real.name}/{gate}: {name}", on_gpu.get((gate, name)), on_cpu.get((gate, name))
        if there == here != "not run here":
            yield Comparison(subject, True)
        elif (there, here) == ("red as planted", "not run here"):
            yield Comparison(subject, True, "only a GPU can show it")
        else:
            yield Comparison(subject, False, f"{there or 'absent'} on the GPU, {here or 'absent'} on the emulator")
