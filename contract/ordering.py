"""The order of jobs that keeps workers busy. Most of a cold run is compilation, which alike cases share."""

import zlib
from collections import Counter

from tf_contract.planned import Case


def scattered(name: str) -> int:
    """A key that keeps neighbours apart. They need the same compilation, so one would wait for the other."""
    return zlib.crc32(name.encode())


def unlike_first(cases: list[Case]) -> list[Case]:
    """Those that probably need code of their own come first, so that no compilation is left for the very end."""
    seen = Counter[object]()

    def turn(case: Case) -> tuple[bool, int]:
        # Triton compiles anew for an integer that is 1 or a multiple of 16. The last size sets most strides.
        sizes = [(min(length, 2), length % 16 == 0) for length in case.sizes.values()]
        coarse = repr((case.kernel, case.chip, case.variant, case.layouts, sizes[-1:]))
        fine = (coarse, *sizes)
        seen.update((coarse, fine))
        return seen[coarse] > 1, seen[fine]

    mixed = sorted(cases, key=lambda case: scattered(case.address))
    turns = [(turn(case), place) for place, case in enumerate(mixed)]
    return [mixed[place] for _, place in sorted(turns)]
