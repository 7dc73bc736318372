"""The `[tool.tf-contract]` table of the user's `pyproject.toml`."""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_contract.errors import UsageError, unknown
from tf_contract.reports.record import KnownFinding

TABLE = "[tool.tf-contract]"


@dataclass(frozen=True)
class Project:
    folder: str = ""
    contracts: tuple[str, ...] = ()  # files, as paths from the working directory, or modules
    chips: tuple[str, ...] = ()
    known: tuple[KnownFinding, ...] = ()


def read_project(start: Path = Path()) -> Project:
    """From the nearest `pyproject.toml` at or above `start`."""
    start = start.resolve()
    file = next((path for folder in (start, *start.parents) if (path := folder / "pyproject.toml").is_file()), None)
    if file is None:
        return Project()
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool", {}).get("tf-contract", {})
    except ValueError as error:
        raise UsageError(f"{file} is not valid UTF-8 TOML: {error}") from None
    if not isinstance(table, dict):
        raise UsageError(f"{file}: {TABLE} must be a table")
    _check_keys(file, table, TABLE, ("contracts", "chips", "known"))
    contracts = [
        os.path.relpath(file.parent / entry.replace("\\", "/")) if entry.endswith(".py") else entry
        for entry in _strings(file, table, "contracts")
    ]
    return Project(
        str(file.parent), tuple(contracts), _strings(file, table, "chips"), _known(file, table.get("known", []))
    )


def _strings(file: Path, table: dict[str, Any], key: str) -> tuple[str, ...]:
    value = table.get(key, [])
    values = [value] if isinstance(value, str) else value
    if not isinstance(values, list) or not all(isinstance(each, str) for each in values):
        raise UsageError(f"{file}: `{key}` in {TABLE} must be a list of strings, not {value!r}")
    return tuple(values)


def _check_keys(file: Path, table: dict[str, Any], title: str, keys: tuple[str, ...]) -> None:
    for key in table:
        if key not in keys:
            raise UsageError(f"{file}: {unknown(f'setting of {title}', key, keys)}")


def _known(file: Path, entries: Any) -> tuple[KnownFinding, ...]:
    title = "[[tool.tf-contract.known]]"
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise UsageError(f"{file}: write each known finding as its own {title} table, with double brackets")
    needed = {
        "case": "an address or a glob",
        "rule": "a part of the finding's text, so that it cannot hide a different failure",
        "reason": "why it is not fixed yet",
    }
    for entry in entries:
        _check_keys(file, entry, title, (*needed, "device"))
        for key, meaning in needed.items():
            if not isinstance(entry.get(key), str) or not entry[key].strip():
                raise UsageError(f"{file}: each {title} needs `{key}`: {meaning}")
        if entry.get("device", "cpu") not in ("cuda", "cpu"):
            raise UsageError(f"{file}: `device` in {title} must be 'cuda' or 'cpu', not {entry['device']!r}")
    return tuple(KnownFinding(**entry) for entry in entries)
