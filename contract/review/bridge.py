"""The head's kernels, as functions that `--impl` can give to the base's contracts.

Both sides' modules then live in one process, often under the same names. The head's are in `sys.modules` only while
one of its kernels loads or runs. This file runs under the base's harness, so it asks little of it.
"""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from tf_contract.errors import UsageError
from tf_contract.registry import own_contracts
from tf_contract.settings import Settings
from tf_contract.targets import load_kernel

VARIABLE = "TF_CONTRACT_HEAD"
PREFIX = "kernel_"


class _Head:
    def __init__(self) -> None:
        self.about = json.loads(os.environ[VARIABLE])
        self.site = import_module("sitecustomize")
        self.finder = self.site.Redirect(**self.about["redirect"])
        with chdir(self.about["folder"]):
            self.path = self.finder.search_path(self.site.ORIGINAL_PATH)
        self.modules: dict[str, Any] = {}
        self._foreign: set[str] = set()

    def _exchange(self) -> None:
        """Put the side that waits in the place of the side that is active."""
        place = next(at for at, finder in enumerate(sys.meta_path) if isinstance(finder, self.site.Redirect))
        active: Any = sys.meta_path[place]
        leaving = {}
        for name in sys.modules.keys() - self._foreign:
            about = getattr(sys.modules[name], "__dict__", {})
            files = [about.get("__file__") or "", *list(about.get("__path__") or ())]
            if not self.site.is_harness(name) and any(self.site.is_source(file, active.tree) for file in files):
                leaving[name] = sys.modules[name]
            elif name not in self.modules:
                self._foreign.add(name)
        for name in leaving:
            del sys.modules[name]
        for name in leaving | self.modules:
            parent, _, child = name.rpartition(".")
            if parent in sys.modules:  # a package that both sides share
                vars(sys.modules[parent]).pop(child, None)
                vars(sys.modules[parent]).update({child: self.modules[name]} if name in self.modules else {})
        sys.modules.update(self.modules)
        self.modules = leaving
        sys.meta_path[place], self.finder = self.finder, active
        sys.path[:], self.path = self.path, list(sys.path)

    @contextmanager
    def active(self) -> Iterator[None]:
        self._exchange()
        try:
            with chdir(self.about["folder"]):
                yield
        finally:
            self._exchange()

    def kernel(self, number: int) -> Callable[..., Any]:
        name, target = self.about["kernels"][number]
        contract: Any
        with self.active():
            try:
                contract = own_contracts(Settings(contract_files=tuple(self.about["contracts"])))[name.lower()]
            except UsageError:  # the head's contracts may need the head's harness
                if ":" not in target:
                    raise
                contract = SimpleNamespace(target=target, folder="")
            function = load_kernel(contract)

        def call(*arguments: Any) -> Any:
            with self.active():
                return function(*arguments)

        return call


_heads: list[_Head] = []


def __getattr__(name: str) -> Callable[..., Any]:
    if not name.startswith(PREFIX):
        raise AttributeError(name)
    _heads[:] = _heads or [_Head()]
    kernel: Callable[..., Any] = globals().setdefault(name, _heads[0].kernel(int(name.removeprefix(PREFIX))))
    return kernel
