import json
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str
    folder: Path

    @property
    def summary(self):
        return self.stdout.splitlines()[-1]

    @property
    def results(self):
        return json.loads((self.folder / "tf-contract-report" / "results.json").read_text())

    def cases(self, outcome=None):
        every = [case for kernel in self.results["kernels"] for case in kernel["cases"]]
        return [case for case in every if outcome in (None, case["outcome"])]


@pytest.fixture
def cli(tmp_path):
    """Runs the installed command in the test's own folder."""

    def run(*arguments, cwd=tmp_path):
        done = subprocess.run(
            [sys.executable, "-m", "tf_contract", *map(str, arguments)], cwd=cwd, capture_output=True, text=True
        )
        return Finished(done.returncode, done.stdout, done.stderr, Path(cwd))

    return run


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    return write
