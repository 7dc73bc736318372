"""The guide's files and commands, taken from the page itself."""

import os
import re
import subprocess
import sys
from pathlib import Path

GUIDE = (Path(__file__).parent.parent / "docs" / "guide.md").read_text()


def test_each_command_prints_the_lines_shown(write, tmp_path):
    for name, code in re.findall(r"Save this as `(\S+)`.*?```python\n(.*?)```", GUIDE, re.DOTALL):
        write(name, code)
    steps = [step for block in re.findall(r"```console\n(.*?)```", GUIDE, re.DOTALL) for step in block.split("$ ")[1:]]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    statuses = []
    for command, *shown in map(str.splitlines, steps):
        done = subprocess.run(command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert set(shown) <= set(done.stdout.splitlines()), done.stdout + done.stderr
        statuses.append(done.returncode)
    assert statuses == [1, 1, 0, 0]
