"""What the emulator raises."""

from typing import Literal

Check = Literal["access", "race", "order", "undefined", "launch", "assert"]


class EmulatorFinding(Exception):
    """A fault in a kernel. `check` names the kind, and `source` is the kernel's `file:line`."""

    def __init__(self, check: Check, message: str, source: str = "") -> None:
        super().__init__(check, message, source)
        self.check, self.message, self.source = check, message, source

    def __str__(self) -> str:
        return f"{self.source}: {self.message}"


class Unsupported(Exception):
    """The emulator cannot run this, so nothing is known about the kernel."""

    def __init__(self, message: str, source: str = "") -> None:
        super().__init__(message, source)
        self.message, self.source = message, source

    def __str__(self) -> str:
        return f"{self.source}: {self.message}" if self.source else self.message
