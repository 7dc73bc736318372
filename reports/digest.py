"""What the page, the summary and JUnit all need from a record, worked out once."""

from tf_contract.reports.gaps import gaps
from tf_contract.reports.groups import groups, missed_controls
from tf_contract.reports.history import changes
from tf_contract.reports.record import Run
from tf_contract.reports.tables import matrix
from tf_contract.reports.verdict import verdict


class Digest:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.verdict = verdict(run)
        self.groups = groups(run)
        self.missed = missed_controls(run)
        self.matrix = matrix(run)
        self.changes = changes(run)
        self.gaps = gaps(run, self.matrix)
