"""What there is to say about a case, as labelled facts that the page lays out."""

from typing import Literal

from tf_contract.reports.gaps import SAMPLED
from tf_contract.reports.record import CaseRecord, Finding, Shrunk
from tf_contract.reports.text import clipped, visible

LONGEST_FACT = 8000
_BITS = bytes.maketrans(b"#.", b"10")

Form = Literal["text", "code", "command", "script", "file", "picture", "heading"]
Fact = tuple[Form, str, str]  # the form, the label, the text


def _stated(*facts: Fact) -> list[Fact]:
    return [(form, label, visible(clipped(text, LONGEST_FACT))) for form, label, text in facts if text]


def _packed(picture: list[str]) -> str:
    """`rows columns bits`, the bits in hexadecimal."""
    cells = "".join(picture).encode(errors="replace")
    if len(cells) < 2 or cells.translate(None, b"#."):
        return ""
    return f"{len(picture)} {len(picture[0])} {int(cells.translate(_BITS), 2):x}"


def finding_facts(finding: Finding | None) -> list[Fact]:
    if finding is None:
        return []
    return _stated(
        ("text", "Rule", finding.rule),
        ("code", "Element", "" if finding.element is None else f"{finding.output}{finding.element}"),
        ("code", "Came back", finding.got),
        ("code", "Accepted", finding.accepted),
        ("text", "Wrong", f"{finding.wrong:,} of {finding.judged:,} elements" if finding.judged else ""),
        ("picture", "Where", _packed(finding.picture)),
        ("code", finding.kind.capitalize(), finding.detail),
        ("code", "Source", finding.source),
    )


def _shrunk_facts(shrunk: Shrunk) -> list[Fact]:
    sizes = ", ".join(f"{name} = {size}" for name, size in shrunk.sizes.items())
    return _stated(
        ("heading", "Shrunk to", sizes or "the smallest input found"),
        *(("code", visible(name), text) for name, text in shrunk.inputs.items()),
        ("text", "Finding", str(shrunk.finding)),
        ("picture", "Where", _packed(shrunk.finding.picture)),
        ("file", "Input file", shrunk.file),
        ("command", "Replay", shrunk.command),
        ("script", "Script", shrunk.script),
    )


def case_facts(case: CaseRecord) -> list[Fact]:
    own = _stated(
        ("text", "Reason", case.reason),
        ("text", "Sampled", SAMPLED if case.sampled else ""),
        ("command", "Repeat", case.command),
        ("code", "Inputs hash", case.inputs_hash),
    )
    return finding_facts(case.finding) + own + (_shrunk_facts(case.shrunk) if case.shrunk else [])
