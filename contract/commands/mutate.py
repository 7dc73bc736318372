"""`tf-contract mutate`: plant faults derived from a kernel's source, and show those that no case catches."""

from __future__ import annotations

import difflib
import sys
from collections import Counter
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Annotated

import typer

from tf_contract.commands import options
from tf_contract.errors import UsageError, unknown
from tf_contract.settings import DEFAULT_TIMEOUT

if TYPE_CHECKING:
    from tf_contract.campaign import Fate
    from tf_contract.mutants import Mutant
    from tf_contract.runner import Runner

OUTCOMES = ("caught", "survived", "raised", "hung", "did not compile", "same code")
ALWAYS_SHOWN = ("survived", "raised", "hung")


def mutate(
    only: options.Only = None,
    device: options.Device = options.DeviceName.auto,
    profile: options.Profile = options.ProfileName.quick,
    seed: options.Seed = 0,
    impl: options.Impl = None,
    assignments: options.Set = None,
    contracts: options.Contracts = None,
    tensors: options.Tensors = None,
    jobs: options.Jobs = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT,
    mutant: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this mutant, or a glob such as '*:drop-mask*'.")
    ] = None,
    show_all: Annotated[bool, typer.Option("--show-all", help="Show every mutant, with what became of it.")] = False,
) -> None:
    """Plant faults in each kernel's Triton source, one at a time, and show those that its cases miss.

    Exit status: 0 no mutant survived; 1 some did; 2 wrong usage, the real kernel fails, or nothing to mutate.
    """
    settings = options.settings_from(locals())
    from tf_contract.staffing import open_runner

    counts: Counter[tuple[str, str]] = Counter()
    with open_runner(settings) as runner:
        for kernel, (file, mutants) in _chosen_mutants(runner, mutant or ["*"]).items():
            counts += _run_campaign(runner, kernel, file, mutants, OUTCOMES if show_all else ALWAYS_SHOWN)
    totals = _print_summary(counts)
    if not totals["caught"] and not totals["survived"]:
        raise UsageError("no mutant ran to a result, so this says nothing about the cases")
    raise typer.Exit(1 if totals["survived"] else 0)


def _chosen_mutants(runner: Runner, patterns: list[str]) -> dict[str, tuple[str, list[Mutant]]]:
    """For each kernel that has any, its file and its mutants."""
    from tf_contract.mutants import mutants_of
    from tf_contract.reports.terminal import printable

    found, left_out = {}, []
    for kernel, selected in runner.selected.items():
        if runner.emulated and selected.contract.needs_gpu:
            left_out.append(f"{kernel} needs a GPU")
            continue
        dict(runner.pool.map(runner.load, [kernel]))  # a kernel that cannot be imported is an error
        try:
            file, text, launcher = runner.pool.ask("source", kernel)
        except UsageError:
            left_out.append(f"{kernel} has no Python source")
            continue
        if mutants := mutants_of(text, launcher):
            found[kernel] = file, mutants
        else:
            left_out.append(f"{kernel} uses no `@triton.jit` function of its own file, {file}")
    if not found:
        raise UsageError(f"nothing to mutate: {'; '.join(left_out)}")
    for reason in left_out:
        print(f"not mutated: {printable(reason)}")
    names = [f"{kernel}:{each.name}" for kernel, (_, mutants) in found.items() for each in mutants]
    wanted: set[str] = set()
    for pattern in (part.strip() for text in patterns for part in text.split(",")):
        if not (matching := {name for name in names if fnmatchcase(name, pattern)}):
            raise unknown("mutant", pattern, names)
        wanted |= matching
    return {
        kernel: (file, chosen)
        for kernel, (file, mutants) in found.items()
        if (chosen := [each for each in mutants if f"{kernel}:{each.name}" in wanted])
    }


def _run_campaign(
    runner: Runner, kernel: str, file: str, mutants: list[Mutant], shown: tuple[str, ...]
) -> Counter[tuple[str, str]]:
    """Gives the count of each kind and outcome."""
    from rich.console import Console
    from rich.progress import track

    from tf_contract.campaign import Campaign
    from tf_contract.reports.terminal import case_lines

    campaign = Campaign(runner, kernel)
    if failures := campaign.run_the_real_kernel():
        print("\n".join(case_lines(failures[0])), file=sys.stderr)
        raise UsageError(f"the real {kernel} does not pass {len(failures)} of its cases: mend that before mutating it")
    ran = sum(each.record.outcome == "pass" for each in campaign.baseline)
    where = f"{runner.environment.device} ({runner.environment.device_name})"
    print(f"{kernel}: {len(mutants)} mutants; {ran} of {len(campaign.baseline)} cases pass on {where}", flush=True)
    console = Console(stderr=True)
    finished = campaign.fates(mutants)
    fates = dict(track(finished, "", len(mutants), console=console, transient=True, disable=not console.is_terminal))
    for each in mutants:
        if fates[each].outcome in shown:
            _print_mutant(f"{kernel}:{each.name}", file, each, fates[each])
    if survivors := [f"{kernel}:{each.name}" for each in mutants if fates[each].outcome == "survived"]:
        print(f"repeat: {runner.settings.command('mutate', '--only', kernel, '--mutant', ','.join(survivors))}")
    return Counter((each.kind, fate.outcome) for each, fate in fates.items())


def _print_mutant(name: str, file: str, mutant: Mutant, fate: Fate) -> None:
    from tf_contract.reports.terminal import printable

    ((old, new),) = mutant.control.edits
    diff = difflib.unified_diff(old.split("\n"), new.split("\n"), file, file, n=1, lineterm="")
    print(f"{fate.outcome.upper()} {name}")
    print("\n".join(f"    {printable(line)}" for line in (fate.detail, *diff) if line), flush=True)


def _print_summary(counts: Counter[tuple[str, str]]) -> Counter[str]:
    from tf_contract.mutants import KINDS

    totals = Counter(outcome for _, outcome in counts.elements())
    rows = [[kind, *(str(counts[kind, outcome]) for outcome in OUTCOMES)] for kind in KINDS]
    for kind, *cells in [["kind", *OUTCOMES], *(row for row in rows if set(row[1:]) != {"0"})]:
        print(kind.ljust(max(map(len, KINDS))), *map(str.rjust, cells, map(len, OUTCOMES)), sep="  ")
    judged = totals["caught"] + totals["survived"]
    share = f" ({1000 * totals['caught'] // judged / 10}%)" if judged else ""  # rounded down: 100% means all
    apart = ", ".join(f"{totals[outcome]} {outcome}" for outcome in OUTCOMES[2:])
    print(
        f"SUMMARY {judged} mutants: {totals['caught']} caught{share}, {totals['survived']} survived; set apart: {apart}"
    )
    return totals
