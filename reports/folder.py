"""The folder that `--out` names."""

from pathlib import Path

from tf_contract.reports.digest import Digest
from tf_contract.reports.junit import render_junit
from tf_contract.reports.markdown import render_markdown
from tf_contract.reports.page import render_page
from tf_contract.reports.record import Run
from tf_contract.reports.storage import save, write_atomically

RENDERINGS = {"junit.xml": render_junit, "summary.md": render_markdown, "index.html": render_page}


def write_reports(run: Run, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    stale = set(RENDERINGS)
    try:
        save(run, folder / "results.json")
        digest = Digest(run)
        for name, render in RENDERINGS.items():
            write_atomically(folder / name, render(digest))
            stale.remove(name)
    finally:
        # After a full disk or Ctrl-C, an earlier run's green page must not stand for this run.
        for name in stale:
            (folder / name).unlink(missing_ok=True)
