"""The `[tool.tf-contract]` table of the user's `pyproject.toml`."""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_contract.errors import UsageError, unknown

TABLE = "[tool.tf-contract]"


@dataclass(frozen=True)
class Project:
    folder: str = ""
    contracts: tuple[str, ...] = ()  # files, as paths from the working directory, or modules
    chips: tuple[str, ...] = ()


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
    for key in table:
        if key not in ("contracts", "chips"):
            raise UsageError(f"{file}: {unknown(f'setting of {TABLE}', key, ('contracts', 'chips'))}")
    contracts = [
        os.path.relpath(file.parent / entry.replace("\\", "/")) if entry.endswith(".py") else entry
        for entry in _strings(file, table, "contracts")
    ]
    return Project(str(file.parent), tuple(contracts), _strings(file, table, "chips"))


def _strings(file: Path, table: dict[str, Any], key: str) -> tuple[str, ...]:
    value = table.get(key, [])
    values = [value] if isinstance(value, str) else value
    if not isinstance(values, list) or not all(isinstance(each, str) for each in values):
        raise UsageError(f"{file}: `{key}` in {TABLE} must be a list of strings, not {value!r}")
    return tuple(values)
