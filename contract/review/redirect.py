"""Making a process import the repository's modules from one side only.

An installed project, editable or not, would give both sides the same files, and every change would look like none.
This file is copied to `sitecustomize.py`, so that it reaches workers too. It runs before the harness can be imported.
"""

import json
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

VARIABLE = "TF_CONTRACT_SIDE"


def is_harness(module: str) -> bool:
    package, _, rest = module.partition(".")
    return package == "tf_contract" and rest.partition(".")[0] not in ("cases", "kernels")


def is_source(file: str, root: str) -> bool:
    """In the repository, and not in a virtual environment that lies there."""
    return f"{file}/".startswith(f"{root}/") and "/site-packages/" not in f"{file[len(root) :]}/"


class Redirect:
    def __init__(self, checkout: str, tree: str, packages: dict[str, str], roots: list[str]) -> None:
        self.checkout, self.tree, self.packages, self.roots = checkout, tree, packages, roots

    def moved(self, path: str) -> str:
        real = os.path.realpath(path)
        ours = is_source(real, self.checkout) and not is_source(real, self.tree)
        return self.tree + real[len(self.checkout) :] if ours else path

    def search_path(self, entries: Sequence[str]) -> list[str]:
        return [self.moved(entry) if os.path.isdir(entry) else entry for entry in entries]

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if name in self.packages:
            return self._at(name, os.path.join(self.packages[name], "__init__.py"))
        others = (finder for finder in sys.meta_path if not isinstance(finder, Redirect))
        found = (finder.find_spec(name, path, target) for finder in others if hasattr(finder, "find_spec"))
        spec = next(filter(None, found), None)
        origin = spec.origin if spec and spec.has_location else None
        if origin and self.moved(origin) != origin and not is_harness(name):
            return self._at(name, self.moved(origin))
        if path is None and (spec is None or "/site-packages/" in (origin or "")):
            own = PathFinder.find_spec(name, self.roots)
            if own and own.has_location:
                return own
        return spec

    def _at(self, name: str, file: str) -> ModuleSpec | None:
        if not Path(file).is_file():
            raise ModuleNotFoundError(f"No module named {name!r} on this side: there is no {file}", name=name)
        return spec_from_file_location(name, file)


if __name__ == "sitecustomize" and VARIABLE in os.environ:
    ACTIVE = Redirect(**json.loads(os.environ[VARIABLE]))
    ORIGINAL_PATH = list(sys.path)
    sys.path[:] = ACTIVE.search_path(sys.path)
    sys.meta_path.insert(0, ACTIVE)
