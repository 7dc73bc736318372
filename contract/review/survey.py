"""The process that fingerprints one side: `python -m tf_contract.review.survey REQUEST`."""

import inspect
import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from tf_contract import controls
from tf_contract.errors import UsageError
from tf_contract.inputs import build
from tf_contract.registry import own_contracts
from tf_contract.reports.storage import write_atomically
from tf_contract.review.definitions import Definition, Meaning, Repository
from tf_contract.review.dry_run import dry_run
from tf_contract.review.fingerprints import Fingerprint, Survey
from tf_contract.review.redirect import is_source
from tf_contract.review.slices import Opaque, Slice, digest_of
from tf_contract.selection import Selected, select
from tf_contract.settings import Settings
from tf_contract.spec import Contract, Control
from tf_contract.targets import load_module, target_name
from tf_contract.worker import Worker


def _holders(repository: Repository, holds: Callable[[Any], bool]) -> list[Meaning]:
    """The definitions whose value is the one sought, or a list with it."""
    found = []
    for source in repository.loaded():
        for name, value in list(vars(sys.modules[source.name]).items()):
            if name in source.bindings and any(map(holds, value if type(value) in (list, tuple) else [value])):
                found.append(Definition(source, name))
    return list(found)


class _Surveyor:
    def __init__(self, root: str, contract: Contract, kernel: Callable[..., Any], changed: set[str]) -> None:
        self.changed = {os.path.join(root, file) for file in changed}
        self.root, self.contract, self.kernel = root, contract, kernel
        self.repository = Repository(root)
        self.contract_roots = _holders(
            self.repository, lambda each: isinstance(each, Contract) and each.name == contract.name
        )
        self.kernel_roots = self._roots_of(kernel)
        if isinstance(contract.target, str):
            place, _, path = contract.target.rpartition(":")
            module = self.repository.source(load_module(place, contract.folder))
            self.kernel_roots = [self.repository.member(module, path.partition(".")[0])] if module else []
        self.method = contract.target.rpartition(":")[2].partition(".")[2] if isinstance(contract.target, str) else ""

    def _roots_of(self, function: Callable[..., Any]) -> list[Meaning]:
        """A function with no name of its own, such as a lambda, is a part of its contract's text."""
        return _holders(self.repository, lambda each: each is function) or self.contract_roots

    def fill_in(self, found: Fingerprint) -> None:
        repository, loaded = self.repository, self.repository.loaded()
        whole, checks = Slice(repository), Slice(repository, whole=False)
        try:
            found.source = digest_of(whole.digest(self.kernel_roots, loaded), self.method)
        finally:
            found.reached = [
                (os.path.relpath(source.file, self.root), each.lineno, each.end_lineno or 0)
                for each, source in whole.statements.items()
            ]
        if not self.contract_roots or not self.kernel_roots:
            raise Opaque("its contract or its kernel is defined outside the repository")
        found.python = digest_of(Slice(repository, bodies=False).digest(self.kernel_roots, loaded), self.method)
        found.checks = digest_of(checks.digest(self.contract_roots, loaded), self.contract.parameters)
        found.controls = digest_of([self._control(control, loaded) for control in self.contract.controls])
        sources = {*whole.statements.values(), *checks.statements.values()}
        found.files = sorted(os.path.relpath(source.file, self.root) for source in sources)

    def _may_differ(self, module: ModuleType) -> bool:
        """If neither a file nor what it imports has changed, equal edits make equal kernels."""
        source = self.repository.source(module)
        if source is None:
            return False
        modules = [module, *(sys.modules.get(name) for name in source.stars)]
        for what in source.imports.values():
            modules += [sys.modules.get(what.module), sys.modules.get(f"{what.module}.{what.name}")]
        return any(getattr(each, "__file__", None) in self.changed for each in modules)

    def _control(self, control: Control, loaded: list[Any]) -> object:
        """By the kernel that it makes, so that a rename which leaves a control behind is seen."""
        about = control.gate, control.name, control.first, control.needs_gpu
        if control.replacement:
            return about, Slice(self.repository).digest(self._roots_of(control.replacement), loaded)
        try:
            module, text = controls.source_of(self.kernel)
            if not self._may_differ(module):
                return about, control.edits
            planted = Repository(self.root, {module.__file__ or "": controls.edited(text, control)})
            now = {each: planted.module(each.name) for each in loaded}
            roots = [
                planted.member(now[each.source], each.name) if isinstance(each, Definition) else each
                for each in self.kernel_roots
            ]
            return about, Slice(planted).digest(roots, [each for each in now.values() if not isinstance(each, str)])
        except (UsageError, SyntaxError):
            return about, "does not apply"


def _fingerprint(root: str, worker: Worker, selected: Selected, changed: set[str]) -> Fingerprint:
    contract = selected.contract
    procedures: dict[str, str] = {case.address: case.procedure for case in selected.cases}
    found = Fingerprint(contract.name, list(contract.families), target_name(contract), procedures, contract.chips)
    try:
        kernel = worker.kernel(contract.name)
        module = sys.modules.get(getattr(inspect.unwrap(kernel), "__module__", None) or "")
        file = getattr(module, "__file__", None)
        if module and file and not is_source(file, root):
            found.outside = "/".join(
                Path(file).parts[-max(module.__name__.count(".") + 1, 2 * ("site-packages" not in file)) :]
            )
        with worker.importing():
            _Surveyor(root, contract, kernel, changed).fill_in(found)
    except Exception as error:  # the kernel is then run, and the run says what is wrong with it
        found.opaque = str(error) or type(error).__name__
    return found


def _launches(worker: Worker, selected: Selected) -> dict[str, tuple[str, str, bool]]:
    """Cases that differ only in their tensors' values share one dry run, which notes if a launcher reads those."""
    contract, settings = selected.contract, worker.settings
    probe = build(contract, min(selected.cases, key=lambda case: case.work), settings.seed)
    by_value = any(value is not None for value in probe.scalars.values())
    launches, seen = {}, {}
    for case in selected.cases:
        refusable = "refuse" in case.procedure
        key = case.address if by_value or refusable else repr((case.sizes, case.variant, case.layouts))
        if key not in seen:
            signal.setitimer(signal.ITIMER_REAL, settings.timeout)  # ends the process; what is written stands
            seen[key] = dry_run(worker.kernel(contract.name), build(contract, case, settings.seed))
        launches[case.address] = seen[key]
    return launches


def survey(root: str, settings: Settings, changed: set[str], answer: Path) -> None:
    found, worker = Survey(has_gpu=torch.cuda.is_available()), Worker(settings)
    with worker.importing():
        selection = select(settings) if own_contracts(settings) else []
        for each in selection:  # all first, since importing one kernel may affect another
            with suppress(UsageError):
                worker.kernel(each.contract.name)
    found.kernels = {each.contract.name: _fingerprint(root, worker, each, changed) for each in selection}
    write_atomically(answer, pickle.dumps(found))
    for each in selection:
        kernel = found.kernels[each.contract.name]
        if changed.intersection(kernel.files) and not each.contract.needs_gpu:
            with suppress(Exception):
                kernel.launches = _launches(worker, each)
            write_atomically(answer, pickle.dumps(found))


if __name__ == "__main__":
    with tempfile.TemporaryFile() as printed:
        os.dup2(printed.fileno(), 1)  # a call reads back what its kernel printed
    try:
        survey(*pickle.loads(Path(sys.argv[1]).read_bytes()))
    except UsageError as error:
        sys.exit(f"tf-contract: {error}")
    os._exit(0)  # tearing torch down takes a second
