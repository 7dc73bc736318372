"""`tf-contract review`: what a change does to the kernels and to their checks."""

import shlex
import sys
from typing import Annotated

import typer

from tf_contract.commands import options
from tf_contract.commands.check import require_writable
from tf_contract.errors import UsageError
from tf_contract.settings import DEFAULT_TIMEOUT


def review(
    base: Annotated[str, typer.Argument(help="The git revision to compare with.", show_default=False)],
    accept: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Allow a weakened check. Repeat it, or separate by commas.")
    ] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A family, a kernel or a glob.")] = None,
    device: options.Device = options.DeviceName.auto,
    profile: options.Profile = options.ProfileName.quick,
    seed: options.Seed = 0,
    out: options.Out = options.OUT,
    contracts: options.Contracts = None,
    jobs: options.Jobs = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Compare the working tree with a git revision: new failures, fixes and weakened checks.

    Exit status: 0 passes; 1 blocked; 2 wrong usage, or could not judge.
    """
    settings = options.settings_from(locals())
    from tf_contract.reports import review_folder, review_terminal
    from tf_contract.review import reviewer

    require_writable(out)
    names = [part.strip() for text in accept or () for part in text.split(",") if part.strip()]
    review_folder.clear(out)
    try:
        record = reviewer.review(base, settings, names, shlex.join(["tf-contract", *sys.argv[1:]]))
        review_folder.write(record, out)
    except BaseException as error:
        review_folder.clear(out)  # the head's own page, which may be green, must not stand for the review
        if isinstance(error, KeyboardInterrupt):
            raise UsageError("the review was interrupted, so nothing was judged") from None
        raise
    print("\n".join(review_terminal.lines(record, str(out / "index.html"))))
    raise typer.Exit(record.status)
