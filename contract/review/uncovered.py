"""Finding new Triton functions that no contract's kernel reaches."""

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path

from tf_contract.reports.review_record import Weakening
from tf_contract.review.definitions import is_jit, last_name
from tf_contract.review.fingerprints import Fingerprint

_NOT_SHIPPED = {"test", "tests", "benchmarks", "examples", "docs"}


def _bare_functions(
    tree: Path, files: list[str], kernels: Iterable[Fingerprint]
) -> Iterator[tuple[str, ast.FunctionDef]]:
    reached = [span for kernel in kernels for span in kernel.reached]
    for file in files:
        path = Path(file)
        if path.suffix != ".py" or _NOT_SHIPPED & set(path.parts) or path.name.startswith("test_"):
            continue
        try:
            module = ast.parse((tree / file).read_bytes())
        except (OSError, SyntaxError, ValueError):  # it is not on this side, or holds nothing that can run
            continue
        for node in ast.walk(module):
            if isinstance(node, ast.FunctionDef) and is_jit(node):
                spans = (range(first, last + 1) for where, first, last in reached if where == file)
                if not any(node.lineno in span for span in spans):
                    yield file, node


def _shape(function: ast.FunctionDef) -> list[str]:
    """The same after a rename."""
    return [getattr(node, "attr", type(node).__name__) for node in ast.walk(function)]


def without_contract(
    files: list[str], base: Path, before: Iterable[Fingerprint], head: Path, after: Iterable[Fingerprint]
) -> Iterator[Weakening]:
    old, bare = list(_bare_functions(base, files, before)), list(_bare_functions(head, files, after))
    places = {(file, function.name) for file, function in bare}
    # A function that has left its place may have been renamed or moved.
    gone = [_shape(function) for file, function in old if (file, function.name) not in places]
    stayed = {(file, function.name) for file, function in old}
    helpers = {last_name(node) for _, each in bare for node in ast.walk(each) if isinstance(node, ast.Call)}
    for file, function in bare:
        if (file, function.name) in stayed or function.name in helpers:
            continue
        if _shape(function) in gone:
            gone.remove(_shape(function))
        else:
            summary = f"no contract's kernel reaches this Triton function ({file}:{function.lineno})"
            yield Weakening(f"no-contract:{file}:{function.name}", summary)
