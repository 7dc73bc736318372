"""`tf-contract compare`: the emulator's verdict beside the GPU's."""

from pathlib import Path
from typing import Annotated

import typer

from tf_contract.errors import UsageError
from tf_contract.reports.agreement import compare
from tf_contract.reports.storage import load
from tf_contract.reports.terminal import printable

Results = Annotated[Path, typer.Argument(metavar="RESULTS", show_default=False)]


def compare_devices(first: Results, second: Results) -> None:
    """Compare the results.json of a GPU run with that of an emulator run. Exit status 1 if any verdict differs."""
    emulator, gpu = sorted((load(first), load(second)), key=lambda run: run.environment.device)
    if emulator.environment.device == gpu.environment.device:
        raise UsageError(
            f"both runs were on {gpu.environment.device}: give one of --device cuda and one of --device cpu"
        )
    if emulator.seed != gpu.seed or emulator.partial or gpu.partial:
        raise UsageError("the two runs must be complete, and have the same seed")
    comparisons = compare(gpu, emulator)
    for each in comparisons:
        if each.note:
            print(printable(f"{'SET APART' if each.agrees else 'DIFFERS'} {each.subject}: {each.note}"))
    differ, apart = (
        sum(not each.agrees for each in comparisons),
        sum(each.agrees and bool(each.note) for each in comparisons),
    )
    agree = len(comparisons) - differ - apart
    print(f"{len(comparisons)} gates and controls: {agree} agree, {apart} set apart, {differ} differ")
    raise typer.Exit(1 if differ else 0)
