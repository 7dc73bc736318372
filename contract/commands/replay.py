"""`tf-contract replay`: one case again, leaving the reports as they are."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from tf_contract.commands import options
from tf_contract.errors import UsageError
from tf_contract.settings import DEFAULT_TIMEOUT, RECORDED_OPTIONS, Settings


def replay(
    address: Annotated[str, typer.Argument(help="A case's address, or a saved .safetensors file.", show_default=False)],
    original: Annotated[
        bool, typer.Option("--original", help="Run the case as planned, not its shrunk input.")
    ] = False,
    device: options.Device = options.DeviceName.auto,
    profile: options.Profile = options.ProfileName.quick,
    seed: options.Seed = 0,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The report that holds the saved input.")] = options.OUT,
    impl: options.Impl = None,
    assignments: options.Set = None,
    contracts: options.Contracts = None,
    chips: options.Chips = None,
    tensors: options.Tensors = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Run one case again: its saved, shrunk input if there is one, with the --impl and --set that it failed under."""
    from tf_contract.commands.check import report
    from tf_contract.reports.storage import load
    from tf_contract.runs import replay_case
    from tf_contract.saved import file_for, open_saved
    from tf_contract.shrinking import needs_earlier_calls

    settings = options.settings_from(locals())
    is_file = address.endswith(".safetensors")
    file = Path(address) if is_file else None if original else out / file_for(address)
    if is_file and not Path(address).is_file():
        raise UsageError(f"there is no file {address}")
    if not is_file and (address.count("/") != 2 or set(address) & set("*?[,")):
        raise UsageError(f"{address!r} is not a case's address, which has the form kernel/gate/case")
    earlier = None
    if not is_file and not original and (out / "results.json").is_file():
        # Without the run's own settings, a failure of someone's kernel would be replayed on the built-in one, and pass.
        run = load(out)
        if case := next((case for kernel in run.kernels for case in kernel.cases if case.address == address), None):
            earlier, settings = Settings.recorded(run.options, run.seed), replace(settings, profile=run.profile)
            if case.finding and not case.shrunk:
                file = None  # any file is an older run's, saved for another failure
            if case.shrunk and needs_earlier_calls(case.shrunk.finding):
                advice = f"run `{case.shrunk.command}`, or add --original to try it alone"
                raise UsageError(f"{address} failed only after other calls, or by chance: {advice}")
    saved = open_saved(file) if file and file.is_file() else None
    if earlier := earlier or (saved.settings if saved else None):
        settings = _inheriting(settings, earlier)
    print(f"replaying: {settings.command('replay', *([str(file)] if saved else [address, '--original']))}")
    report(
        replay_case(replace(settings, only=(saved.case.kernel if saved else address,)), saved.case if saved else None)
    )


def _inheriting(given: Settings, earlier: Settings) -> Settings:
    """An option on the command line wins, so that a saved input can be tried on a fixed kernel."""
    lists: dict[str, Any] = {name: getattr(given, name) or getattr(earlier, name) for name in RECORDED_OPTIONS}
    lists["assignments"] = earlier.assignments + given.assignments
    return replace(given, seed=given.seed or earlier.seed, **lists)
