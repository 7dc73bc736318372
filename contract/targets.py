"""Loading users' code: a file or a module, and a function in it."""

import hashlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from tf_contract.errors import UsageError, describe, unknown, users_line
from tf_contract.spec import Contract


@contextmanager
def blaming(doing: str) -> Iterator[None]:
    """Turn whatever users' code raises into one message that names their line."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        place = users_line(error)
        if isinstance(error, UsageError):
            raise UsageError(f"{place}: {error}" if place else str(error)) from None
        raise UsageError(f"{doing}: {describe(error)}" + (f" (at {place})" if place else "")) from None


def load_module(name: str, folder: str = "") -> ModuleType:
    """`name` is a path to a file or a dotted name. A file may import its neighbours, as a script may."""
    if not name.endswith(".py") and "/" not in name:
        _make_importable(Path(folder).resolve())
        with blaming(f"cannot import {name}"):
            return importlib.import_module(name)
    path = Path(folder, Path(name).expanduser()).resolve()
    if not path.is_file():
        raise UsageError(f"there is no file {Path(folder, name)}")
    dotted, root = importable_as(path)
    if root != path.parent:
        module = load_module(dotted, str(root))
        if Path(module.__file__ or "").resolve() == path:  # in a package, relative imports work
            return module
    # A name of its own keeps a file called `random.py` or `kernels.py` from hiding another module.
    unique = f"{path.stem.replace('.', '_')}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    if unique not in sys.modules:
        _make_importable(path.parent)
        loader = importlib.machinery.SourceFileLoader(unique, str(path))
        spec = importlib.util.spec_from_file_location(unique, path, loader=loader)
        assert spec is not None
        sys.modules[unique] = importlib.util.module_from_spec(spec)
        try:
            with blaming(f"cannot import {name}"):
                loader.exec_module(sys.modules[unique])
        except UsageError:
            del sys.modules[unique]
            raise
    return sys.modules[unique]


def importable_as(file: Path) -> tuple[str, Path]:
    """A file's dotted name, and the folder that holds its outermost package."""
    root = file.parent
    while (root / "__init__.py").exists() and root.name.isidentifier():
        root = root.parent
    return ".".join(file.relative_to(root).with_suffix("").parts), root


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def load_kernel(contract: Contract) -> Callable[..., Any]:
    if not isinstance(contract.target, str):
        return contract.target
    place, _, path = contract.target.rpartition(":")
    if not place or not path:
        raise UsageError(f"{contract.target!r} must be `file.py:function` or `module:function`")
    found: Any = load_module(place, contract.folder)
    for name in path.split("."):
        if not hasattr(found, name):
            raise unknown(
                f"function in {place}", name, [each for each, value in vars(found).items() if callable(value)]
            )
        found = getattr(found, name)
    if not callable(found):
        raise UsageError(f"{contract.target} is a {type(found).__name__}, not a function")
    if hasattr(found, "warmup") and hasattr(found, "arg_names"):
        raise UsageError(f"{contract.target} is a Triton kernel: name the Python function that launches it")
    return found


def check_signature(contract: Contract, kernel: Callable[..., Any], arguments: list[str]) -> None:
    try:
        signature = inspect.signature(kernel)
    except ValueError:  # a built-in function has none to check
        return
    try:
        signature.bind(*arguments)
    except TypeError as error:
        takes = ", ".join(signature.parameters)
        message = f"{target_name(contract)} takes ({takes}), but is called as {contract.name}({', '.join(arguments)})"
        raise UsageError(f"{message}: {error}") from None


def target_name(contract: Contract) -> str:
    target = contract.target
    return target if isinstance(target, str) else getattr(target, "__qualname__", type(target).__name__)


def source_line(kernel: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(kernel), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else ""
