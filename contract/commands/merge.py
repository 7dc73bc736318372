"""`tf-contract merge`: one report from the shards of a run."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from tf_contract.commands import options
from tf_contract.commands.check import conclude, require_writable
from tf_contract.errors import UsageError
from tf_contract.reports.merging import Unmergeable, merge
from tf_contract.reports.storage import load
from tf_contract.settings import replay_command


def merge_shards(
    shards: Annotated[
        list[Path], typer.Argument(help="Each shard's report folder, or its results.json.", show_default=False)
    ],
    out: options.Out = options.OUT,
    history: options.History = None,
) -> None:
    """Join the results of `--shard I/N` runs. Refuses missing, repeated or mismatched shards."""
    require_writable(out)
    folders = [path if path.is_dir() else path.parent for path in shards]
    names = [f"{path} (again)" if path in shards[:index] else str(path) for index, path in enumerate(shards)]
    runs = {name: load(path) for name, path in zip(names, shards, strict=True)}
    if any((out / "results.json").resolve() in (path.resolve(), path.resolve() / "results.json") for path in shards):
        raise UsageError(f"the merged results would overwrite the shard in {out}: choose another --out")
    earlier = list(map(load, history or ()))
    try:
        merged = merge(runs, shlex.join(["tf-contract", *sys.argv[1:]]))
    except Unmergeable as error:
        raise UsageError(str(error)) from None
    for folder in folders:
        if (folder / "failures").is_dir() and folder.resolve() != out.resolve():
            shutil.copytree(folder / "failures", out / "failures", dirs_exist_ok=True)
    for case in (case for kernel in merged.kernels for case in kernel.cases):
        if case.shrunk:
            case.shrunk.command = replay_command(case.address, str(out))
    conclude(merged, out, earlier)
