"""The folder that `--out` names."""

from pathlib import Path

from tf_contract.reports.record import Run
from tf_contract.reports.storage import save


def write_reports(run: Run, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save(run, folder / "results.json")
