"""Reading and writing `results.json`."""

import json
import os
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from tf_contract.reports.record import FORMAT, GATES, Run


class UnreadableRecord(ValueError):
    pass


def write_atomically(path: Path, content: str | bytes) -> None:
    """A reader sees the old file or the new one, never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def save(run: Run, path: Path) -> None:
    write_atomically(path, json.dumps(run, default=vars, check_circular=False, allow_nan=False) + "\n")


def load(path: Path) -> Run:
    """Read a `results.json`, or the one in a report folder."""
    path = path / "results.json" if path.is_dir() else path
    try:
        data = json.loads(path.read_bytes(), parse_constant=_refuse)
    except OSError as error:
        raise UnreadableRecord(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UnreadableRecord(f"{path} is corrupt or truncated: {error}") from None
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        raise UnreadableRecord(f"{path} is not a tf-contract results file")
    if data["format"] > FORMAT:
        raise UnreadableRecord(f"{path} has format {data['format']}; this release reads up to {FORMAT}: upgrade it")
    try:
        run: Run = _build(Run, data, "results")
        _check_gates(run)
    except TypeError as error:
        raise UnreadableRecord(f"{path} is corrupt: {error}") from None
    return run


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON number")


def _check_gates(run: Run) -> None:
    for kernel in run.kernels:
        for case in kernel.cases:
            if "/" not in case.address or case.gate not in GATES:
                raise TypeError(f"the address {case.address!r:.60} names no gate")


@cache
def _field_types(record: type) -> dict[str, Any]:
    return {field.name: field.type for field in fields(record)}


def _build(kind: Any, value: Any, name: str) -> Any:
    """`value` as the annotated `kind`. A misspelt outcome must not load, or it would count as neither pass nor fail."""
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal and value in arguments:
        return value
    if origin in (Union, UnionType):
        return value if type(value) in arguments else _build(arguments[0], value, name)
    if origin is list and isinstance(value, list):
        return [_build(arguments[0], item, name) for item in value]
    if origin is dict and isinstance(value, dict):
        return {key: _build(arguments[1], item, name) for key, item in value.items()}
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        types = _field_types(kind)
        # A later release may add fields without changing the format's number.
        return kind(**{key: _build(types[key], item, key) for key, item in value.items() if key in types})
    raise TypeError(f"{name} cannot be {value!r:.60}")
