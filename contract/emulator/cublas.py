"""`torch._scaled_mm` with the accumulator that cuBLAS uses on Hopper. torch's CPU version sums in fp32 throughout."""

from typing import Any

import numpy as np
import torch

from tf_contract.emulator import tensorcore
from tf_contract.emulator.findings import Unsupported
from tf_contract.formats import e4m3

SCALED_MM = torch.ops.aten._scaled_mm.default
PROMOTE_EVERY = 128


def scaled_mm(
    a: torch.Tensor,
    b: torch.Tensor,
    scale_a: torch.Tensor,
    scale_b: torch.Tensor,
    bias: torch.Tensor | None = None,
    scale_result: torch.Tensor | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
) -> torch.Tensor:
    (M, K), (depth, N) = a.shape, b.shape
    per_row = (
        scale_a.shape == (M, 1) and scale_b.shape == (1, N) and scale_a.is_contiguous() and scale_b.is_contiguous()
    )
    if depth != K or K % 16 or N % 16 or not (per_row or scale_a.numel() == scale_b.numel() == 1):
        raise RuntimeError(f"torch._scaled_mm cannot take {list(a.shape)} x {list(b.shape)} with these scales")
    if {a.dtype, b.dtype} != {torch.float8_e4m3fn} or scale_result is not None or out_dtype in (None, a.dtype):
        raise Unsupported("the emulator runs torch._scaled_mm only from E4M3 to a wider type")
    if a.numel() and b.numel() and (a.stride(1) != 1 or b.stride(0) != 1):
        raise RuntimeError("torch._scaled_mm needs a row-major and a column-major operand")
    unit = tensorcore.fp8_unit(e4m3.dtype)
    padding = -K % PROMOTE_EVERY
    left, right = np.pad(a.float().numpy(), ((0, 0), (0, padding))), np.pad(b.float().numpy(), ((0, padding), (0, 0)))
    sums = np.zeros((1, M, N), np.float32)
    if M and N and K:
        with np.errstate(all="ignore"):
            sums = tensorcore.promoting(unit, left[None], right[None], sums, 2**30 if use_fast_accum else PROMOTE_EVERY)
    result = torch.from_numpy(sums[0]) * scale_a * scale_b
    return (result if bias is None else result + bias.float()).to(out_dtype)
