"""A unified diff as lines to colour, with the part of a line that changed picked out."""

from typing import NamedTuple


class Line(NamedTuple):
    kind: str
    before: str
    changed: str = ""
    after: str = ""


def _shared_start(one: str, other: str) -> int:
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def _marked(kind: str, line: str, other: str) -> Line:
    start = 1 + _shared_start(line[1:], other[1:])
    end = len(line) - _shared_start(line[start:][::-1], other[start:][::-1])
    return Line(kind, line[:start], line[start:end], line[end:])


def diff_lines(diff: str) -> list[Line]:
    texts = diff.rstrip().split("\n")
    lines = []
    if diff.startswith("--- ") and len(texts) > 2:
        lines, texts = [Line("hunk", f"{texts[0][4:]} {texts[2]}")], texts[3:]
    kinds = [{"-": "removed", "+": "added", "@": "hunk"}.get(text[:1], "same") for text in texts]
    body = [Line(kind, text) for kind, text in zip(kinds, texts, strict=True)]
    for index in range(len(texts) - 1):
        if kinds[index : index + 2] == ["removed", "added"] and kinds[index - 1 : index] != ["removed"]:
            old, new = texts[index : index + 2]
            body[index : index + 2] = _marked("removed", old, new), _marked("added", new, old)
    return lines + body
