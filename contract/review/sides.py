"""One side of a review, and the processes that work on it."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tf_contract.errors import UsageError
from tf_contract.project import Project, read_project
from tf_contract.review import redirect
from tf_contract.settings import Settings


@dataclass
class Job:
    process: subprocess.Popen[bytes]
    log: Path

    def last_words(self) -> str:
        lines = self.log.read_text(errors="replace").strip().splitlines()
        start = next((at for at, line in enumerate(lines) if line.startswith("tf-contract: ")), -1)
        return "\n".join(lines[start:]).removeprefix("tf-contract: ") or f"exit status {self.process.returncode}"


class Scratch:
    """A temporary folder, and the processes that use it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._jobs = folder, list[Job]()
        self.site = folder / "site"
        self.site.mkdir()
        shutil.copyfile(redirect.__file__, self.site / "sitecustomize.py")
        shutil.copyfile(Path(__file__).with_name("bridge.py"), self.site / "tf_contract_head.py")

    def start(self, arguments: list[str], folder: Path, environment: dict[str, str]) -> Job:
        search = os.pathsep.join(filter(None, [str(self.site), os.environ.get("PYTHONPATH")]))
        own = {"PYTHONPATH": search, "PYTHONDONTWRITEBYTECODE": "1", "GIT_INDEX_FILE": str(self.folder / "index")}
        log = self.folder / f"{len(self._jobs)}.log"
        with log.open("wb") as file:
            process = subprocess.Popen(
                [sys.executable, "-P", *arguments],
                cwd=folder,
                env=os.environ | own | environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=file,
            )
        self._jobs.append(Job(process, log))
        return self._jobs[-1]

    def stop(self) -> None:
        for job in self._jobs:
            job.process.kill()
            job.process.wait()


@dataclass(frozen=True)
class Side:
    name: str
    checkout: Path
    tree: Path  # the checkout itself, or the copy of a revision
    asked: Settings

    def moved(self, path: str | Path) -> Path:
        """This side's counterpart of a path in the checkout."""
        whole = Path(path).expanduser().resolve()
        return self.tree / whole.relative_to(self.checkout) if whole.is_relative_to(self.checkout) else whole

    @cached_property
    def folder(self) -> Path:
        folder = self.moved(Path.cwd())
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    @cached_property
    def project(self) -> Project:
        return read_project(self.folder)

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        folder = self.project.folder
        return tomllib.loads(Path(folder, "pyproject.toml").read_text(encoding="utf-8-sig")) if folder else {}

    @cached_property
    def settings(self) -> Settings:
        """A contract file that only the head has gives the base no contract."""
        files = []
        for entry in self.asked.contract_files:
            if not entry.endswith(".py") and "/" not in entry:
                files.append(entry)
            elif self.moved(entry).is_file():
                files.append(os.path.relpath(self.moved(entry), self.folder))
            elif self.tree == self.checkout:
                raise UsageError(f"there is no file {entry}")
        declared = self.pyproject.get("project", {}).get("entry-points", {}).get("tf_contract.contracts", {})
        files += [entry.partition(":")[0] for entry in declared.values()]
        return replace(self.asked, contract_files=tuple(files), only=())

    @property
    def has_contracts(self) -> bool:
        return bool(self.settings.contract_files or self.project.contracts)

    @cached_property
    def packages(self) -> dict[str, Path]:
        """The folders that `pyproject.toml` maps to packages."""
        mapped = self.pyproject.get("tool", {}).get("setuptools", {}).get("package-dir", {})
        return {name: Path(self.project.folder, folder) for name, folder in mapped.items()}

    def in_harness(self, file: str) -> bool:
        """True only in tf-contract's own repository."""
        return any(
            redirect.is_harness(name) and (self.tree / file).is_relative_to(folder)
            for name, folder in self.packages.items()
        )

    def redirection(self, *, own_harness: bool) -> dict[str, Any]:
        home = Path(self.project.folder or self.tree)
        roots = [self.packages.get("", home), home / "src", home / "python", self.folder]
        packages = {
            name: str(folder)
            for name, folder in self.packages.items()
            if name and (own_harness or not redirect.is_harness(name)) and (folder / "__init__.py").exists()
        }
        if not own_harness:  # the one that is running, even where it lies in the checkout
            for name in ("tf_contract", "tf_contract.reports"):
                packages[name] = str(Path(sys.modules[name].__file__ or "").parent)
        places = {"checkout": str(self.checkout), "tree": str(self.tree)}
        return places | {"packages": packages, "roots": list(map(str, roots))}

    def start(self, scratch: Scratch, *arguments: str, own_harness: bool, **environment: str) -> Job:
        side = {redirect.VARIABLE: json.dumps(self.redirection(own_harness=own_harness))}
        return scratch.start(list(arguments), self.folder, side | environment)
