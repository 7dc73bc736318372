"""Throw-away git repositories with tiny kernels."""

import json
import os
import subprocess
import sys
from pathlib import Path

KERNEL = """\
import torch
import triton
import triton.language as tl

from shop.{name}_sizes import block


@triton.jit
def _scale(x, y, n, stride, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at * stride, mask=at < n)
    tl.store(y + at, value * 2.0, mask=at < n)


def {name}(x):
    y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    _scale[(triton.cdiv(len(x), block()),)](x, y, len(x), x.stride(0), BLOCK=block())
    return y
"""

CONTRACT = """
import tf_contract as tc


def oracle_of_{name}(x, slack):
    return dict(y=tc.fp32.round(2 * x))


{name}_contract = tc.contract(
    {target},
    inputs=lambda draw, N: dict(x=draw.fp32(N)),
    returns=lambda N: dict(y=tc.fp32[N]),
    oracle=oracle_of_{name},
    sizes=dict(N=tc.size(up_to=2)),
    parameters=dict(slack=1),
    waive=dict(nan="not needed", repeat="not needed", limits="not needed"),
    cases=[tc.case("exact", "seven", N=7)],
    controls=[
        tc.edit("exact", "far off", "value * 2", "value * 64 * 2"),
        tc.edit("ties", "wrong sign", "y + at, value", "y + at, -value"),
    ],
)
"""
FAULT = ("value * 2.0", "value * 2.0 * 1.5")
RENAMES = [
    ("_scale", "_double"),
    ("value", "loaded"),
    ("BLOCK", "TILE"),
    ("import torch\n", '"""New."""\n\nimport torch\n'),
]
FIELDS = "[tool.tf-contract]\ncontracts = {}\n"


class Repository:
    """The kernels are the package `shop` in `src/`, which is importable as after an editable install."""

    def __init__(self, root):
        self.root = Path(root)
        self.write("src/shop/__init__.py", "")
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        subprocess.run(["git", *identity, *arguments], cwd=self.root, check=True, capture_output=True)

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message=change")

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def edit(self, name, *pairs):
        text = (self.root / name).read_text()
        for old, new in pairs:
            assert old in text
            text = text.replace(old, new)
        self.write(name, text)

    def add(self, name, *, one_file=False, contract=True):
        self.write(f"src/shop/{name}_sizes.py", "def block():\n    return 16\n")
        kernel = KERNEL.format(name=name)
        rules = CONTRACT.format(name=name, target=name if one_file else f'"shop.{name}:{name}"')
        self.write(f"src/shop/{name}.py", kernel + rules * one_file)
        if contract:
            self.write(f"checks/{name}.py", f"from shop.{name} import {name}_contract\n" if one_file else rules)
        files = sorted(f"checks/{path.name}" for path in self.root.glob("checks/*.py"))
        self.write("pyproject.toml", FIELDS.format(json.dumps(files)))

    def snapshot(self):
        """Every file, those of `.git` included."""
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in self.root.rglob("*") if path.is_file()}

    def review(self, *arguments, folder="."):
        out = self.root.with_name(f"{self.root.name}-report")
        done = subprocess.run(
            [sys.executable, "-m", "tf_contract", "review", *arguments, "--device", "cpu", "--out", out],
            cwd=self.root / folder,
            env=os.environ | {"PYTHONPATH": str(self.root / "src")},
            capture_output=True,
            text=True,
        )
        done.out = out
        done.record = json.loads((out / "review.json").read_text()) if (out / "review.json").exists() else None
        return done
