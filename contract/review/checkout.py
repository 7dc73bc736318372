"""Reading a git checkout, and copying one of its revisions elsewhere. Nothing here writes to the checkout."""

import filecmp
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tf_contract.errors import UsageError
from tf_contract.settings import DEFAULT_OUT

_NEVER_SOURCE = {"__pycache__", "site-packages", DEFAULT_OUT}


def _git(folder: Path, *arguments: str, **environment: str) -> str:
    command = ["git", "-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True)
    except FileNotFoundError:
        raise UsageError("review needs git, and there is none on PATH") from None
    if done.returncode:
        raise UsageError(f"git {arguments[0]}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


@dataclass(frozen=True)
class Checkout:
    root: Path

    @staticmethod
    def around(folder: Path) -> "Checkout":
        try:
            return Checkout(Path(_git(folder, "rev-parse", "--show-toplevel")).resolve())
        except UsageError as error:
            raise UsageError(f"review must run inside a git working tree ({error})") from None

    def commit(self, revision: str) -> str:
        try:
            found = _git(self.root, "rev-parse", "--verify", "--end-of-options", revision)
            return _git(self.root, "rev-parse", "--verify", "--end-of-options", f"{found}^{{commit}}")
        except UsageError:
            if _git(self.root, "rev-parse", "--is-shallow-repository") == "true":
                raise UsageError(
                    f"the base {revision!r} is not in this shallow clone: fetch it with `git fetch --unshallow`, "
                    "or give actions/checkout `fetch-depth: 0`"
                ) from None
            raise UsageError(
                f"the base {revision!r} is not a commit of {self.root}: check its spelling, or `git fetch` it"
            ) from None

    def _listed(self, *options: str, **environment: str) -> list[str]:
        return [name for name in _git(self.root, "ls-files", "-z", *options, **environment).split("\0") if name]

    def files(self) -> set[str]:
        """Tracked files and untracked ones that git does not ignore, those of submodules included."""
        found = set()
        for name in self._listed("--cached", "--others", "--exclude-standard"):
            path = self.root / name
            if path.is_symlink() or path.is_file():
                found.add(name)
            elif (path / ".git").exists():
                found |= {f"{name.rstrip('/')}/{inner}" for inner in Checkout(path).files()}
        return found

    def export(self, commit: str, folder: Path, index: Path) -> None:
        """Through an index of its own: `git archive` would leave out what `export-ignore` names."""
        folder.mkdir(exist_ok=True)
        index.unlink(missing_ok=True)
        _git(self.root, "read-tree", commit, GIT_INDEX_FILE=str(index))
        _git(self.root, "checkout-index", "--all", f"--prefix={folder}/", GIT_INDEX_FILE=str(index))
        for entry in self._listed("--stage", GIT_INDEX_FILE=str(index)):
            about, _, name = entry.partition("\t")
            if about.startswith("160000") and (self.root / name / ".git").exists():
                submodule = Checkout(self.root / name)
                submodule.export(submodule.commit(about.split()[1]), folder / name, index)

    def lend_generated(self, folder: Path) -> None:
        """A package may not import without a file that its build wrote, such as `_version.py`."""
        for name in self._listed("--others", "--ignored", "--exclude-standard", "--directory"):
            copy = folder / name
            if name.endswith(".py") and copy.parent.is_dir() and not copy.exists():
                shutil.copyfile(self.root / name, copy)

    def copy_index(self, copy: Path) -> None:
        """For processes that call `git describe --dirty`, which rewrites the index that it reads."""
        index = self.root / _git(self.root, "rev-parse", "--git-path", "index")
        if index.exists():
            shutil.copy2(index, copy)

    def changed(self, exported: Path, out: Path) -> list[str]:
        """The files that differ from an exported revision's, apart from the reports in `out`."""
        walked = ((folder, [*files, *folders]) for folder, folders, files in os.walk(exported))
        paths = (Path(folder, name) for folder, names in walked for name in names)
        before = {str(path.relative_to(exported)) for path in paths if path.is_symlink() or path.is_file()}
        now = self.files()
        new = {name for name in now - before if not _NEVER_SOURCE & set(Path(name).parts)}
        new = {name for name in new if name.endswith(".py") or not (self.root / name).is_relative_to(out)}
        return sorted(new | {name for name in before if not _same(exported / name, self.root / name)})


def _same(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
    return other.is_file() and filecmp.cmp(one, other, shallow=False)
