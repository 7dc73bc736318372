"""What is timed for each kernel: its shapes, its inputs and its peers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tf_contract import kernels
from tf_contract.kernels.launching import FP8

HIDDEN = (3072, 6144)
VOCABULARY = 200064
GROUP = 128


class Peer(NamedTuple):
    call: Callable[..., Any]
    # Turns the kernel's arguments into the peer's, outside the timing.
    arguments: Callable[..., tuple[Any, ...]] = lambda *same: same


class Workload(NamedTuple):
    kernel: Callable[..., Any]
    shapes: Sequence[tuple[int, ...]]
    draw: Callable[..., tuple[Any, ...]]
    peers: dict[str, Peer]  # the others must agree with the first
    values: Callable[..., Tensor] = lambda out: out  # what the outputs stand for


def _normal(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def _one_matrix(rows: int, columns: int) -> tuple[Tensor]:
    return (_normal(rows, columns),)


def _eager_and_compiled(function: Callable[..., Any]) -> dict[str, Peer]:
    return {"torch": Peer(function), "torch.compile": Peer(torch.compile(function, dynamic=False, fullgraph=True))}


def _quantize_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    scales = x.abs().amax(1, keepdim=True).float().clamp(min=1e-12) / 448
    return (x / scales).to(FP8), scales


def _argmax(logits: Tensor) -> Tensor:
    return logits.argmax(1)


def _quantize_residual(w: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    codes, scales = _quantize_rows(w)
    error = (w - codes.float() * scales).unflatten(1, (-1, GROUP))
    steps = error.abs().amax(2, keepdim=True) / 7
    steps = torch.where(steps > 0, steps, 1.0)
    nibbles = ((error / steps).round().to(torch.int8) & 15).flatten(1).to(torch.uint8)
    return codes, scales[:, 0], nibbles[:, ::2] | (nibbles[:, 1::2] << 4), steps[:, :, 0]


def _restored(codes: Tensor, row_scales: Tensor, residual: Tensor, residual_scales: Tensor) -> Tensor:
    packed = residual.view(torch.int8)
    nibbles = torch.stack([packed << 4, packed], dim=2).view(len(codes), -1, GROUP) >> 4
    return (nibbles * residual_scales[:, :, None]).flatten(1).addcmul_(codes.float(), row_scales[:, None])


def _matmul_operands(M: int, N: int, K: int) -> tuple[Tensor, ...]:
    (a, a_scale), (b, b_scale) = _quantize_rows(_normal(M, K)), _quantize_rows(_normal(N, K))
    return a, b, a_scale, b_scale


WORKLOADS = {
    "quantize_rows": Workload(
        kernels.quantize_rows,
        [(M, K) for K in HIDDEN for M in (16, 16384)]
        + [(2**26 // K, K) for K in (128, 129, 4099, 32768, 50257, 131072)],
        _one_matrix,
        _eager_and_compiled(_quantize_rows),
        lambda codes, scales: codes.float() * scales,
    ),
    "scaled_matmul": Workload(
        kernels.scaled_matmul,
        [(M, K, K) for K in HIDDEN for M in (1, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192)],
        _matmul_operands,
        {
            "torch._scaled_mm": Peer(
                lambda a, b, a_scale, b_scale: torch._scaled_mm(a, b, a_scale, b_scale, out_dtype=torch.bfloat16),
                lambda a, b, a_scale, b_scale: (a, b.T, a_scale, b_scale.T),
            )
        },
    ),
    "argmax": Workload(
        kernels.argmax, [(M, VOCABULARY) for M in (1, 8, 64, 1024)], _one_matrix, _eager_and_compiled(_argmax)
    ),
    "quantize_residual": Workload(
        kernels.quantize_residual,
        [(VOCABULARY, K) for K in HIDDEN],
        _one_matrix,
        _eager_and_compiled(_quantize_residual),
        _restored,
    ),
    "project_residual": Workload(
        kernels.project_residual,
        [(M, VOCABULARY, K) for K in HIDDEN for M in (1, 16)],
        lambda M, N, K: (_normal(M, K), *kernels.quantize_residual(_normal(N, K))),
        {"bf16 cuBLAS": Peer(torch.mm, lambda x, *weight: (x, _restored(*weight).bfloat16().T))},
    ),
}
