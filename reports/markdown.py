"""`summary.md`, for a job summary or a comment. Users' text appears only as code, where Markdown does nothing."""

import re
from collections.abc import Iterable, Iterator

from tf_contract.reports.digest import Digest
from tf_contract.reports.groups import Group
from tf_contract.reports.record import GATES
from tf_contract.reports.tables import Cell
from tf_contract.reports.text import clipped, counted, one_line, visible

# These keep the file within the 65,536 characters of a GitHub comment.
MOST_ITEMS, MOST_KERNELS = 10, 40
LONGEST_SPAN, LONGEST_BLOCK = 160, 1200


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(ticks) + 1 for ticks in re.findall("`+", text))])


def code(text: str) -> str:
    text = clipped(one_line(text), LONGEST_SPAN)
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def block(*lines: object, language: str = "text") -> str:
    text = clipped(visible("\n".join(str(line) for line in lines if line)), LONGEST_BLOCK).rstrip()
    ticks = _ticks(text, 3)
    return f"{ticks}{language}\n{text}\n{ticks}"


def _table(rows: Iterable[list[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows]
    return "\n".join([lines[0], "|---" * (lines[0].count("|") - 1) + "|", *lines[1:]])


def _section(title: str, parts: list[str], total: int, most: int = MOST_ITEMS) -> Iterator[str]:
    if total:
        yield f"### {title}"
        yield from parts
    if total > most:
        yield f"And {total - most:,} more, in `index.html`."


def _group(group: Group) -> str:
    case = group.example
    head = f"**{group.outcome}** {code(group.kernel.name)}, {counted(len(group.cases), 'case')}: {code(group.title)}"
    commands = case.command and f"repeat: {case.command}", case.shrunk and f"replay: {case.shrunk.command}"
    return f"{head}\n\n{block(case.address, case.finding, case.reason, *commands)}"


def _cell(cell: Cell) -> str:
    headline = cell.headline if cell.standing in ("pass", "caught") else f"**{cell.headline}**"
    return ", ".join([headline, *(f"{count:,} {word}" for word, count in cell.others.items())])


def _parts(digest: Digest) -> Iterator[str]:
    run, result, found, missed, unchecked = digest.run, digest.verdict, digest.groups, digest.missed, digest.gaps
    yield f"## tf-contract: {result.headline}{', with gaps' if unchecked and not result.status else ''}"
    yield block(clipped(one_line(result.caveats), LONGEST_BLOCK // 2), result.summary)
    yield f"On {code(run.environment.device_name)}, seed {run.seed}: {code(run.command)}"
    if since := digest.changes:
        yield f"Since the last night: {len(since.new):,} new, {len(since.fixed):,} fixed, {len(since.flaky):,} flaky."
    yield from _section("Findings", [_group(group) for group in found[:MOST_ITEMS]], len(found))
    controls = [
        f"**missed** {code(f'{kernel.name}/{control.gate}')} {code(control.name)}: {code(control.reason)}"
        + (f"\n\n{block(control.diff, language='diff')}" if control.diff else "")
        for kernel, control in missed[:MOST_ITEMS]
    ]
    yield from _section("Missed controls", controls, len(missed))
    rows = [[code(row.kernel.name), *map(_cell, [*row.gates.values(), row.controls])] for row in digest.matrix]
    table = _table([["kernel", *GATES, "controls"], *rows[:MOST_KERNELS]])
    yield from _section("Gates", [table], len(rows), MOST_KERNELS)
    items = [f"- **{gap.word}** {code(gap.subject)}: {code(gap.reason)}" for gap in unchecked[:MOST_ITEMS]]
    yield from _section("Not checked", ["\n".join(items)], len(unchecked))


def render_markdown(digest: Digest) -> str:
    return "\n\n".join(_parts(digest)) + "\n"
