"""`comment.md`: a review as a comment on a pull request. Users' text appears only as code."""

import shlex
from collections.abc import Iterator

from tf_contract.reports.markdown import block, code
from tf_contract.reports.review_record import Difference, Review, Weakening
from tf_contract.reports.text import counted, percent

LONGEST_COMMENT = 65_000  # bytes; GitHub takes 65,536 characters
MOST_ITEMS, EVIDENCE_LINES = 40, 3


def accepting(review: Review) -> str:
    """The options that would accept every weakened check that still blocks."""
    return shlex.join(
        word for name in dict.fromkeys(each.name for each in review.unaccepted) for word in ("--accept", name)
    )


def _difference(each: Difference) -> str:
    head = f"{code(each.kernel)}, {counted(each.count, 'case' if each.example else 'control')}: {code(each.title)}"
    if case := each.example:
        return f"{head}\n\n{block(case.address, case.finding, case.shrunk.command if case.shrunk else case.command)}"
    return f"{head}\n\n{block(each.control and each.control.reason)}"


def _weakening(each: Weakening) -> str:
    head = f"**{'accepted' if each.accepted else 'not accepted'}** {code(each.name)}: {code(each.summary)}"
    if each.evidence.startswith(("--- ", "+")):
        return f"{head}\n\n{block(each.evidence, language='diff')}"
    return f"{head}\n\n{block(*each.evidence.splitlines()[:EVIDENCE_LINES])}" if each.evidence else head


def _parts(review: Review, most: int) -> Iterator[str]:
    def section(title: str, items: list[str]) -> Iterator[str]:
        if items:
            yield f"### {title}"
            yield from items[:most]
        if len(items) > most:
            yield f"And {len(items) - most:,} more, in `index.html`."

    yield f"## tf-contract review: {review.headline}"
    yield f"Against {code(review.revision)} ({review.commit[:12]}): {review.tally}."
    yield block(*(f"{side}: {line}" for side, line in review.summaries.items()))
    yield from section("Could not judge", [block(reason) for reason in review.unjudged])
    yield from section("New failures", list(map(_difference, review.new_failures)))
    yield from section(
        "Weakened checks", list(map(_weakening, sorted(review.weakenings, key=lambda each: each.accepted)))
    )
    if review.unaccepted:
        yield f"To accept what is meant, run the review again with its name:\n\n{block(accepting(review))}"
    yield from section("Accepted names that match nothing", list(map(code, review.unused_acceptances)))
    yield from section("Fixes", [f"{code(each.kernel)}: {code(each.title)} ({each.count:,})" for each in review.fixes])
    shifts = [
        f"{code(each.kernel)}, {counted(each.count, 'case')}; most at {code(each.address)}: "
        f"{percent(each.before)} to {percent(each.after)}"
        for each in review.bounds
    ]
    yield from section("Bounds used more than before", shifts)
    yield from section("Failing on the base too", list(map(_difference, review.old_failures)))
    kernels = sorted(review.kernels, key=lambda each: not each.runs)
    yield from section("Kernels", [f"{code(each.name)}: **{each.words}**, {code(each.note)}" for each in kernels])
    if review.not_run:
        yield from ("### Not run here", block(*review.not_run))


def render_comment(review: Review) -> str:
    comments = ("\n\n".join(_parts(review, most)) + "\n" for most in range(MOST_ITEMS, -1, -1))
    return next(text for text in comments if len(text.encode(errors="backslashreplace")) <= LONGEST_COMMENT)
