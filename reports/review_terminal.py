"""A review as plain lines, with the head's SUMMARY line last."""

import os
from collections.abc import Iterator

from tf_contract.reports.annotations import annotations
from tf_contract.reports.review_comment import accepting
from tf_contract.reports.review_record import Review
from tf_contract.reports.terminal import case_lines, printable
from tf_contract.reports.text import percent


def _statements(review: Review) -> Iterator[str]:
    for word, group in (("FIXED", review.fixes), ("ALSO ON THE BASE", review.old_failures)):
        yield from (f"{word} {each.kernel}: {each.title} ({each.count:,})" for each in group)
    for shift in review.bounds:
        yield f"BOUND {shift.address}: {percent(shift.before)} of it was used, now {percent(shift.after)}"
    for each in review.weakenings:
        yield f"{'ACCEPTED' if each.accepted else 'WEAKENED'} {each.name}: {each.summary}"
    if review.unaccepted:
        yield f"to accept what is meant: {accepting(review)}"
    yield from (f"--accept {name} matches nothing" for name in review.unused_acceptances)
    yield from (f"COULD NOT JUDGE {reason}" for reason in review.unjudged)
    yield from (f"kernel {each.name}: {each.words} ({each.note})" for each in review.kernels)
    yield from review.not_run


def lines(review: Review, page: str) -> Iterator[str]:
    for each in review.new_failures:
        yield printable(f"NEW {each.kernel}: {each.title} ({each.count:,})")
        yield from case_lines(each.example) if each.example else ()
        yield from [f"    {printable(each.control.reason)}"] if each.control else ()
    if review.head and review.new_failures and os.environ.get("GITHUB_ACTIONS"):
        yield from annotations(review.head)
    yield from map(printable, _statements(review))
    yield f"report: {printable(page)}"
    yield printable(f"REVIEW against {review.revision}: {review.headline}; {review.tally}")
    yield f"base: {review.summaries['base']}"
    yield review.summaries["head"]
