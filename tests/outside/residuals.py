"""Right implementations of `quantize_residual`."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

FP8 = torch.float8_e4m3fn


@triton.jit(do_not_specialize=["N"])
def _coarse(w, codes, row_scales, N, K, wn, wk, ROWS: tl.constexpr, SPAN: tl.constexpr):
    n = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    amax = tl.zeros((ROWS, 1), tl.float32)
    for k0 in range(0, K, SPAN):
        k = (k0 + tl.arange(0, SPAN)[None, :]).to(tl.int64)
        sizes = tl.abs(tl.load(w + n * wn + k * wk, (n < N) & (k < K), 0.0).to(tl.float32))
        amax = tl.maximum(amax, tl.max(sizes, 1, keep_dims=True))
    s = tl.where(amax < 2.0**-100, 1.0, tl.div_rn(amax, 448.0))
    tl.store(row_scales + n, s, n < N)
    for k0 in range(0, K, SPAN):
        k = (k0 + tl.arange(0, SPAN)[None, :]).to(tl.int64)
        scaled = tl.load(w + n * wn + k * wk, (n < N) & (k < K), 0.0).to(tl.float32) / s
        tl.store(codes + n * K + k, scaled.to(tl.float8e4nv), (n < N) & (k < K))


@triton.jit
def _nibbles(d, r):
    c = libdevice.rint(tl.div_rn(d, r))
    return tl.where(c == c, tl.clamp(c, -7.0, 7.0), 0.0).to(tl.int32) & 15


@triton.jit(do_not_specialize=["N", "groups"])
def _fine(w, codes, row_scales, residual, steps, N, groups, wn, wk):
    group = tl.program_id(0).to(tl.int64) * 16 + tl.arange(0, 16)[:, None]
    row, pair = group // groups, tl.arange(0, 64)[None, :]
    live = row < N
    scale = tl.load(row_scales + row, live, 1.0)
    weights, own = w + row * wn + (group % groups * 128 + 2 * pair) * wk, codes + group * 128 + 2 * pair
    even = tl.load(weights, live, 0.0).to(tl.float32) - tl.load(own, live, 0.0).to(tl.float32) * scale
    odd = tl.load(weights + wk, live, 0.0).to(tl.float32) - tl.load(own + 1, live, 0.0).to(tl.float32) * scale
    r = tl.max(tl.maximum(tl.abs(even), tl.abs(odd)), 1, keep_dims=True) / 7.0
    r = tl.where(r > 0, r, 1.0)
    tl.store(steps + group, r, live)
    tl.store(residual + group * 64 + pair, _nibbles(even, r) + 16 * _nibbles(odd, r), live)


def in_two_kernels(w):
    N, K = w.shape
    if K % 128:
        raise ValueError("K must be a multiple of 128")
    codes, row_scales = w.new_empty(N, K, dtype=FP8), w.new_empty(N, dtype=torch.float32)
    residual, steps = w.new_empty(N, K // 2, dtype=torch.uint8), w.new_empty(N, K // 128, dtype=torch.float32)
    rows, span = (16, 128) if K <= 512 else (2, 1024)
    _coarse[(triton.cdiv(N, rows),)](w, codes, row_scales, N, K, *w.stride(), rows, span)
    _fine[(triton.cdiv(steps.numel(), 16),)](w, codes, row_scales, residual, steps, N, K // 128, *w.stride())
    return codes, row_scales, residual, steps


def in_torch(w, unit_first=False):
    height, width = w.shape
    assert width % 128 == 0
    top = w.abs().amax(1, keepdim=True).float() if width else w.new_zeros(height, 1, dtype=torch.float32)
    top = torch.where(top < 2.0**-110, 448.0, top)
    scale = top / 448
    codes = ((w / top).mul_(448) if unit_first else w / scale).clamp_(-448, 448).to(FP8)
    missed = codes.float().mul_(-scale).add_(w).reshape(height, width // 128, 128)
    step = torch.linalg.vector_norm(missed, float("inf"), dim=2, keepdim=True) / 7
    step = torch.where(step == 0, 1.0, step)
    missed = missed.div_(step).nan_to_num_(0.0)
    whole = (missed.add_(0.5).floor_() if unit_first else missed.round_()).clamp_(-7, 7).to(torch.int8)
    whole = whole.view(torch.uint8).flatten(1)
    return codes, scale[:, 0], (whole[:, ::2] & 15) | (whole[:, 1::2] << 4), step[..., 0]


def with_other_ties(w):
    """Ties of a nibble go up, which is free. `w / amax * 448` needs `exact_ties=false`."""
    return in_torch(w, unit_first=True)
