"""What a survey learns about one side without running a kernel."""

from dataclasses import dataclass, field


@dataclass
class Fingerprint:
    """Digests are equal on both sides if nothing but names, comments and places differs."""

    name: str
    families: list[str]
    target: str
    procedures: dict[str, str]  # by address
    chips: tuple[str, ...] = ()
    checks: str = ""  # the oracle, the inputs and the cases
    python: str = ""  # the launcher and its helpers
    source: str = ""  # those, and the Triton functions
    controls: str = ""
    files: list[str] = field(default_factory=list)  # that the digests were made from
    reached: list[tuple[str, int, int]] = field(default_factory=list)  # the kernel's statements: file and lines
    opaque: str = ""  # why there are no digests
    outside: str = ""  # the kernel's module, as a path, if it is not in this side's tree
    launches: dict[str, tuple[str, str, bool]] | None = None  # by address; taken only if one of `files` changed


@dataclass
class Survey:
    kernels: dict[str, Fingerprint] = field(default_factory=dict)
    has_gpu: bool = False
