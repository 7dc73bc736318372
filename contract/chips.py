"""The chips that launches can be compiled for, and what each lets one program have."""

from typing import NamedTuple


class Chip(NamedTuple):
    capability: int
    shared_bytes: int
    multiprocessors: int  # of a typical card, for launchers that ask


_KB = 1024
# From the CUDA programming guide's table of compute capabilities. Each allows 65,536 registers and 1,024 threads.
CHIPS = {
    "sm_80": Chip(80, 163 * _KB, 108),
    "sm_86": Chip(86, 99 * _KB, 84),
    "sm_89": Chip(89, 99 * _KB, 128),
    "sm_90": Chip(90, 227 * _KB, 132),
    "sm_100": Chip(100, 227 * _KB, 148),
    "sm_120": Chip(120, 99 * _KB, 170),
}
DEFAULT_CHIP = "sm_90"
