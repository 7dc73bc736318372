"""`tf-contract`: run the cases and the controls, and write the reports."""

import os
import shlex
import sys
from pathlib import Path
from typing import NoReturn

import typer

from tf_contract.commands import options
from tf_contract.errors import UsageError
from tf_contract.reports.record import Run
from tf_contract.settings import DEFAULT_TIMEOUT


def check(
    context: typer.Context,
    only: options.Only = None,
    device: options.Device = options.DeviceName.auto,
    profile: options.Profile = options.ProfileName.quick,
    seed: options.Seed = 0,
    out: options.Out = options.OUT,
    impl: options.Impl = None,
    assignments: options.Set = None,
    contracts: options.Contracts = None,
    chips: options.Chips = None,
    tensors: options.Tensors = None,
    jobs: options.Jobs = None,
    require_all: options.RequireAll = False,
    timeout: options.Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Hold GPU kernels to their contracts, on a GPU or on the emulator.

    Exit status: 0 clean; 1 a failure, a missed control or a limit problem; 2 wrong usage, or could not judge.
    """
    if context.invoked_subcommand:
        if sys.argv[1:2] != [context.invoked_subcommand]:
            raise UsageError(f"options go after the command: `tf-contract {context.invoked_subcommand} ...`")
        return
    settings = options.settings_from(locals())
    from tf_contract.progress import Progress
    from tf_contract.runs import run

    require_writable(out)
    conclude(run(settings, shlex.join(["tf-contract", *sys.argv[1:]]), Progress()), out)


def require_writable(folder: Path) -> None:
    """Find out before the run, not after it."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UsageError(f"cannot write the reports to {folder}: {nearest} is not a writable folder")


def conclude(run: Run, out: Path) -> NoReturn:
    from tf_contract.reports.folder import write_reports

    write_reports(run, out)
    report(run, str(out / "index.html"))


def report(run: Run, page: str = "") -> NoReturn:
    from tf_contract.reports import terminal
    from tf_contract.reports.verdict import verdict

    print("\n".join(terminal.lines(run, page)))
    raise typer.Exit(verdict(run).status)
