"""Planting a control: editing the kernel's source file and running the edited text under a new name."""

import ast
import difflib
import hashlib
import inspect
import linecache
import re
import sys
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from tf_contract.errors import UsageError
from tf_contract.spec import Control


def source_of(kernel: Callable[..., Any]) -> tuple[ModuleType, str]:
    module = sys.modules.get(getattr(inspect.unwrap(kernel), "__module__", ""))
    if module is None or not (module.__file__ or "").endswith(".py"):
        raise UsageError("the kernel has no Python source to edit: plant the fault with `tc.replacement`")
    return module, inspect.getsource(module)


def edited(text: str, control: Control) -> str:
    for old, new in control.edits:
        # Where the contract shares the kernel's file, the edit itself quotes the old text.
        quoting = {
            line
            for node in ast.walk(ast.parse(text) if "edit(" in text else ast.Pass())
            if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "edit"
            for line in range(node.lineno, (node.end_lineno or 0) + 1)
        }
        starts = [found.start() for found in re.finditer(re.escape(old), text)]
        starts = [start for start in starts if text.count("\n", 0, start) + 1 not in quoting]
        if len(starts) != 1:
            raise UsageError(f"its edit must match once, but {old!r} occurs {len(starts)} times")
        text = text[: starts[0]] + new + text[starts[0] + len(old) :]
    return text


def diff_of(kernel: Callable[..., Any], control: Control) -> str:
    if control.replacement:
        try:
            return "".join(f"+{line}" for line in inspect.getsourcelines(control.replacement)[0])
        except (OSError, TypeError):
            return f"+{control.replacement!r}\n"
    module, text = source_of(kernel)
    name = Path(module.__file__ or "").name
    return "".join(difflib.unified_diff(text.splitlines(True), edited(text, control).splitlines(True), name, name, n=2))


def planted(kernel: Callable[..., Any], control: Control) -> Callable[..., Any]:
    if control.replacement:
        return control.replacement
    original, text = source_of(kernel)
    text = edited(text, control)
    tag = hashlib.sha256(text.encode()).hexdigest()[:8]
    module = ModuleType(f"{original.__name__}_edit_{tag}")
    module.__package__, module.__file__ = original.__package__, original.__file__
    # Triton reads a kernel's source back through linecache. Without a time stamp, the entry is never refreshed.
    file = f"{original.__file__} (edit {tag})"
    linecache.cache[file] = (len(text), None, text.splitlines(True), file)
    sys.modules[module.__name__] = module
    exec(compile(text, file, "exec"), vars(module))
    function: Callable[..., Any] = reduce(getattr, inspect.unwrap(kernel).__qualname__.split("."), module)  # type: ignore[assignment]
    return function
