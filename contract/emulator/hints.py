"""Holding a kernel to its `tl.multiple_of`. The compiler takes the claim on trust, and widens loads because of it."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tf_contract.emulator.findings import EmulatorFinding
from tf_contract.emulator.ir import Op
from tf_contract.emulator.values import Pointer

WIDEST_ACCESS = 16  # a larger claim buys nothing, so only this much of it is checked

Runner = Callable[[Any, Any], Any]


def checking_hint(op: Op, run: Runner) -> Runner:
    hint = re.search(r"tt\.divisibility = dense<\[?([\d, ]+)", op.text)
    if not hint or len(op.results) != 1:
        return run
    multiple = min(max(map(int, hint[1].split(","))), WIDEST_ACCESS)

    def checked(batch: Any, operands: Any) -> Any:
        result = run(batch, operands)
        values = result.addresses() if isinstance(result, Pointer) else result
        # The claim is about the start of each run of neighbours, and the first lane surely starts one.
        if isinstance(values, np.ndarray) and (values.reshape(len(values), -1)[:, 0] % multiple).any():
            what = "an address" if isinstance(result, Pointer) else "a value"
            raise EmulatorFinding(
                "access", f"tl.multiple_of is given {what} that is no multiple of {multiple}", op.source
            )
        return result

    return checked
