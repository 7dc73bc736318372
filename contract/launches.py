"""Noting which code each Triton launch runs, on a GPU and on the emulator alike."""

import hashlib
import re
from typing import Any, NamedTuple

_LOCATION = re.compile(r'^#loc.*\n?| loc\((?:"[^"]*"|[^()"]|\((?:"[^"]*"|[^()"])*\))*\)', re.MULTILINE)


class Launched(NamedTuple):
    specialization: str  # equal for launches that share one compilation
    code: str  # equal for the same IR; empty if it did not compile


def code_digest(ir: str) -> str:
    """A hash of Triton IR that ignores source locations and the names of values."""
    numbers: dict[str, int] = {}

    def renamed(found: re.Match[str]) -> str:
        quoted = found[0].startswith('"')  # inline PTX names its registers the same way
        return found[0] if quoted else f"%{numbers.setdefault(found[0], len(numbers))}"

    bare = re.sub(r'"(?:[^"\\\n]|\\.)*"|%[\w.$-]+', renamed, _LOCATION.sub("", ir))
    return hashlib.sha256(bare.encode()).hexdigest()


class LaunchLog:
    """Once made, it sees every launch of its process."""

    def __init__(self) -> None:
        from triton import knobs
        from triton.runtime.jit import JITFunction

        self._seen: list[Launched] = []
        self._codes: dict[str, str] = {}
        real_run = JITFunction.run

        def run(function: Any, *args: Any, **kwargs: Any) -> Any:
            # Compiling first, and without launching, tells a compiler's error from a fault of the launch.
            try:
                compiled = real_run(function, *args, **kwargs | {"warmup": True})
            except Exception as error:
                self._seen.append(Launched(str(error), ""))
                raise
            if compiled.hash not in self._codes:
                ir = compiled.asm.get("ttir") or compiled.asm["ttgir"]
                self._codes[compiled.hash] = code_digest(ir if isinstance(ir, str) else ir.decode())
            self._seen.append(Launched(compiled.hash, self._codes[compiled.hash]))
            return real_run(function, *args, **kwargs)

        JITFunction.run = run
        # A launcher that keeps its compiled kernels goes back to Triton's own path when it sees a profiler's hook.
        knobs.runtime.launch_enter_hook.add(lambda metadata: None)

    def take(self) -> list[Launched]:
        seen, self._seen = self._seen, []
        return seen
