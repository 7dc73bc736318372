"""Ordinary kernels, written with no thought for the emulator, for `benchmarks.emulator` to time."""

import torch
import triton
import triton.language as tl


@triton.jit
def _quantize(x, codes, scales, columns, BLOCK: tl.constexpr):
    row, lanes = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * columns + lanes, lanes < columns, other=0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(values)), 1e-10) / 448.0
    tl.store(scales + row, scale)
    tl.store(codes + row * columns + lanes, (values / scale).to(tl.float8e4nv), lanes < columns)


def quantize(x: torch.Tensor) -> torch.Tensor:
    codes, scales = torch.empty_like(x, dtype=torch.float8_e4m3fn), x.new_empty(len(x), dtype=torch.float32)
    _quantize[(len(x),)](x, codes, scales, x.shape[1], triton.next_power_of_2(x.shape[1]))
    return codes


@triton.jit
def _softmax(x, out, columns, BLOCK: tl.constexpr):
    row, lanes = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * columns + lanes, lanes < columns, other=-float("inf"))
    weights = tl.exp(values - tl.max(values))
    tl.store(out + row * columns + lanes, weights / tl.sum(weights), lanes < columns)


def softmax(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    _softmax[(len(x),)](x, out, x.shape[1], triton.next_power_of_2(x.shape[1]))
    return out


@triton.jit
def _argmax(x, ids, columns, BLOCK: tl.constexpr):
    row, lanes = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * columns + lanes, lanes < columns, other=-float("inf"))
    tl.store(ids + row, tl.argmax(values, 0))


def argmax(x: torch.Tensor) -> torch.Tensor:
    ids = x.new_empty(len(x), dtype=torch.int64)
    _argmax[(len(x),)](x, ids, x.shape[1], triton.next_power_of_2(x.shape[1]))
    return ids


# The depth is a constant because Triton 3.6's interpreter cannot run a loop with a run-time bound under NumPy 2.4.
@triton.jit
def _matmul(a, b, out, M, N, K: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros([TILE, TILE], tl.float32)
    for start in range(0, K, STEP):
        depth = start + tl.arange(0, STEP)
        left = tl.load(a + rows * K + depth[None, :], (rows < M) & (depth[None, :] < K), other=0.0)
        right = tl.load(b + depth[:, None] * N + columns, (depth[:, None] < K) & (columns < N), other=0.0)
        total = tl.dot(left, right, total)
    tl.store(out + rows * N + columns, total, (rows < M) & (columns < N))


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (M, K), N = a.shape, b.shape[1]
    out = a.new_empty(M, N, dtype=torch.float32)
    _matmul[triton.cdiv(M, 64), triton.cdiv(N, 64)](a, b, out, M, N, K, 64, 32)
    return out
