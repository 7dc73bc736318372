"""Deciding what changed about each kernel, and so what must run. When in doubt, it runs."""

import tomllib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from tf_contract.reports.review_record import Code, KernelChange
from tf_contract.review.fingerprints import Fingerprint
from tf_contract.review.sides import Side

# No kernel or contract is taken to read these.
_INERT = (
    *("*.md", "*.rst", "*.png", "*.jpg", "*.svg", "*.html", "*.ipynb", "*.pyi"),
    *("LICENSE*", "NOTICE*", ".git*", "*/.gitignore", ".ci/*", "tox.ini", ".pre-commit-config.yaml"),
)


@dataclass
class Changes:
    base: Side
    head: Side
    files: list[str]

    @cached_property
    def harness(self) -> bool:
        return any(side.in_harness(file) for side in (self.base, self.head) for file in self.files)

    @cached_property
    def code(self) -> list[str]:
        """Changed files that may matter to some kernel."""
        inert = (
            file for file in self.files if not file.endswith(".py") and any(fnmatchcase(file, each) for each in _INERT)
        )
        return sorted(set(self.files) - set(inert))

    @cached_property
    def data(self) -> list[str]:
        """Changed files that any kernel or oracle may read, with no import to show it."""
        return [file for file in self.code if not file.endswith(".py") and not self._only_our_table(file)]

    def _only_our_table(self, file: str) -> bool:
        if Path(file).name != "pyproject.toml":
            return False
        try:
            tables = [tomllib.loads((side.tree / file).read_text("utf-8-sig")) for side in (self.base, self.head)]
        except (OSError, ValueError):
            return False
        for table in tables:
            table.setdefault("tool", {}).pop("tf-contract", None)
        return tables[0] == tables[1]

    def _known_differ(self, addresses: list[str]) -> bool:
        entries = set(self.base.project.known) ^ set(self.head.project.known)
        return any(fnmatchcase(address.lower(), entry.case.lower()) for entry in entries for address in addresses)

    def of(self, before: Fingerprint, after: Fingerprint) -> KernelChange:
        everywhere = ["the harness changed"] * self.harness
        everywhere += [f"{file} changed, and any kernel or oracle may read it" for file in self.data[:1]]
        if opaque := before.opaque or after.opaque:
            if not self.code:
                return KernelChange(after.name, "same", [])
            return KernelChange(
                after.name, "not compared", [*everywhere, f"its source cannot be followed: {opaque}"], True, True
            )
        code = self._code(before, after)
        reasons = {
            "its launcher or a helper changed": before.python != after.python,
            "its Triton source changed in more than names": before.python == after.python
            and before.source != after.source,
            "its oracle, inputs or cases changed": (before.checks, before.procedures)
            != (after.checks, after.procedures),
            "its controls changed": before.source == after.source and before.controls != after.controls,
            "its known findings changed": self._known_differ(list(after.procedures)),
        }
        found = everywhere + [reason for reason, holds in reasons.items() if holds]
        if code != "same" and not found:
            found.append("its launches are not known to be the same")
        checks = bool(everywhere) or reasons["its oracle, inputs or cases changed"]
        kernel = bool(self.data) or code != "same" or before.source != after.source
        return KernelChange(after.name, code, found, kernel, checks)

    def _code(self, before: Fingerprint, after: Fingerprint) -> Code:
        same_source = before.source == after.source
        if not set(self.files) & {*before.files, *after.files}:  # the same bytes compile to the same code
            return "same" if same_source and not self.data else "not compared"
        if before.launches is None or after.launches is None:
            return "not compared"
        pairs = [(taken, after.launches[at]) for at, taken in before.launches.items() if at in after.launches]
        if any(old[0] != new[0] for old, new in pairs):
            return "other code"
        if any(old[1] != new[1] for old, new in pairs):
            return "other launches"
        seen = any(old[0] for old, _ in pairs) and all(old[2] and new[2] for old, new in pairs)
        return "same" if pairs and (same_source or seen) else "not compared"
