"""What a review leaves in `--out`, beside the reports that the head's run wrote there."""

import json
from dataclasses import replace
from pathlib import Path

from tf_contract.reports.digest import Digest
from tf_contract.reports.folder import RENDERINGS
from tf_contract.reports.page import render_page
from tf_contract.reports.rendering import render
from tf_contract.reports.review_comment import accepting, render_comment
from tf_contract.reports.review_record import NO_RUN, Review
from tf_contract.reports.storage import save, write_atomically

_FILES = (*RENDERINGS, "results.json", "review.json", "comment.md", "head.html", "base.html")


def clear(folder: Path) -> None:
    for name in _FILES:
        (folder / name).unlink(missing_ok=True)


def render_review(review: Review) -> str:
    return render("review.html", review=review, accepting=accepting(review))


def write(review: Review, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    comment = render_comment(review)
    for name, run in (("head.html", review.head), ("base.html", review.base)):
        if run:
            write_atomically(folder / name, render_page(Digest(run)))
    if not review.head:
        save(replace(NO_RUN, command=review.command), folder / "results.json")
        write_atomically(folder / "summary.md", comment)
    about = {name: value for name, value in vars(review).items() if name not in ("base", "head")}
    about |= {"status": review.status, "summaries": review.summaries}
    write_atomically(folder / "review.json", json.dumps(about, default=vars) + "\n")
    write_atomically(folder / "comment.md", comment)
    write_atomically(folder / "index.html", render_review(review))
