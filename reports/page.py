"""`index.html`: one offline file. Only the list of cases and the pictures need its script."""

from tf_contract.reports.case_list import packed_cases
from tf_contract.reports.gaps import gaps
from tf_contract.reports.groups import groups, missed_controls
from tf_contract.reports.record import Run
from tf_contract.reports.rendering import render
from tf_contract.reports.tables import bound_used, matrix, totals
from tf_contract.reports.verdict import verdict

LARGEST_PAGE = 1_950_000  # bytes
# Users' text is escaped, so it cannot imitate this.
_EMPTY_LIST = '<script id="case-data" type="text/plain">'


def render_page(run: Run) -> str:
    rows, found = matrix(run), groups(run)
    page = render(
        "index.html",
        run=run,
        verdict=verdict(run),
        gaps=gaps(run),
        groups=found,
        missed=missed_controls(run),
        matrix=rows,
        totals=totals(rows),
        bounds=[(kernel, bound_used(kernel)) for kernel in run.kernels],
    )
    # The cases get whatever room the rest of the page leaves.
    return page.replace(_EMPTY_LIST, _EMPTY_LIST + packed_cases(run, found, LARGEST_PAGE - len(page.encode())))
