"""Right implementations of `scaled_matmul`."""

import torch
import triton
import triton.language as tl


def sizes_of(a, b, a_scale, b_scale):
    assert a.shape[1] == b.shape[1], "the depths differ"
    assert a_scale.numel() == len(a), "a_scale needs one value for each row of a"
    assert b_scale.numel() == len(b), "b_scale needs one value for each row of b"
    return len(a), len(b), a.shape[1]


@triton.autotune(
    [
        triton.Config({"BM": 64, "BN": 32, "BK": 128}),
        triton.Config({"BM": 16, "BN": 64, "BK": 256}, num_stages=2),
        triton.Config({"BM": 64, "BN": 128, "BK": 128}, num_stages=2),
    ],
    key=["N", "K"],
)
@triton.jit(do_not_specialize=["M", "N", "sa_step", "sb_step", "bias_step"])
def _tiled(A, B, SA, SB, BIAS, C, M, N, K, am, ak, bn, bk, sa_step, sb_step, bias_step,
           BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):  # fmt: skip
    across = tl.cdiv(N, BN)
    m = (tl.program_id(0) // across).to(tl.int64) * BM + tl.arange(0, BM)
    n = (tl.program_id(0) % across).to(tl.int64) * BN + tl.arange(0, BN)
    acc = tl.zeros((BM, BN), tl.float32)
    for k0 in range(0, K, BK):
        k = (k0 + tl.arange(0, BK)).to(tl.int64)
        lhs = tl.load(A + (m % M)[:, None] * am + k[None, :] * ak, k[None, :] < K, 0.0)
        rhs = tl.load(B + (n % N)[None, :] * bn + k[:, None] * bk, k[:, None] < K, 0.0)
        acc = tl.dot(lhs, rhs, acc, max_num_imprecise_acc=128)
    acc *= tl.load(SA + m % M * sa_step)[:, None] * tl.load(SB + n % N * sb_step)[None, :]
    if BIAS is not None:
        acc += tl.load(BIAS + n % N * bias_step).to(tl.float32)[None, :]
    tl.store(C + m[:, None] * N + n[None, :], acc.to(tl.bfloat16), (m[:, None] < M) & (n[None, :] < N))


def autotuned(a, b, a_scale, b_scale, bias):
    M, N, K = sizes_of(a, b, a_scale, b_scale)
    c = torch.empty(M, N, dtype=torch.bfloat16, device=a.device)
    steps = a_scale.stride(0), b_scale.stride(0), 0 if bias is None else bias.stride(0)
    if M and N:
        _tiled[lambda tile: (triton.cdiv(M, tile["BM"]) * triton.cdiv(N, tile["BN"]),)](
            a, b, a_scale, b_scale, bias, c, M, N, K, *a.stride(), *b.stride(), *steps
        )
    return c


@triton.jit(do_not_specialize=["M", "N", "share"])
def _slice_of_k(a, b, partial, M, N, K, share, TILE: tl.constexpr):
    tall = tl.cdiv(M, TILE)
    i = (tl.program_id(0) % tall).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    j = (tl.program_id(0) // tall).to(tl.int64) * TILE + tl.arange(0, TILE)[None, :]
    begin = tl.program_id(1) * share
    end = tl.minimum(begin + share, K)
    total = tl.zeros((TILE, TILE), tl.float32)
    for first in range(begin, end, 64):
        depth = first + tl.arange(0, 64)
        left = tl.load(a + i * K + depth[None, :], (i < M) & (depth[None, :] < end), 0.0)
        right = tl.load(b + j * K + depth[:, None], (j < N) & (depth[:, None] < end), 0.0)
        total = tl.dot(left.to(tl.float16), right.to(tl.float16), total)
    tl.store(partial + (tl.program_id(1) * M + i) * N + j, total, (i < M) & (j < N))


@triton.jit(do_not_specialize=["M", "N", "splits"])
def _second_pass(partial, a_scale, b_scale, bias, out, M, N, splits):
    count = M.to(tl.int64) * N
    flat = tl.program_id(0).to(tl.int64) * 512 + tl.arange(0, 512)
    live = flat < count
    whole = tl.zeros((512,), tl.float32)
    for split in range(splits):
        whole += tl.load(partial + split * count + flat, live, 0.0)
    whole = whole * tl.load(b_scale + flat % N, live, 0.0) * tl.load(a_scale + flat // N, live, 0.0)
    if bias is not None:
        whole += tl.load(bias + flat % N, live, 0.0)
    tl.store(out + flat, whole, live)


def split_k(a, b, a_scale, b_scale, bias):
    M, N, K = sizes_of(a, b, a_scale, b_scale)
    a, b, a_scale, b_scale = (each.contiguous() for each in (a, b, a_scale, b_scale))
    bias = None if bias is None else bias.contiguous()
    splits = 8 if M <= 8 and K >= 1024 else 2 if M <= 64 else 1
    share = triton.cdiv(K, splits)
    partial = a.new_empty(splits, M, N, dtype=torch.float32)
    out = a.new_empty(M, N, dtype=torch.bfloat16)
    _slice_of_k[(triton.cdiv(M, 32) * triton.cdiv(N, 32), splits)](a, b, partial, M, N, K, share, 32)
    _second_pass[(triton.cdiv(M * N, 512),)](partial, a_scale, b_scale, bias, out, M, N, splits)
    return out


def packed(tensor):
    return tensor.clone(memory_format=torch.contiguous_format)  # `.contiguous()` would keep a misaligned view


def in_cublas(a, b, a_scale, b_scale, bias):
    """It needs `multiple_of=16`."""
    if 0 in sizes_of(a, b, a_scale, b_scale):
        return in_torch(a, b, a_scale, b_scale, bias)
    one = torch.ones((), device=a.device)
    sums = torch._scaled_mm(packed(a), packed(b).T, one, one, out_dtype=torch.float32, use_fast_accum=False)
    sums.mul_(a_scale).mul_(b_scale.T)
    return (sums if bias is None else sums.add_(bias)).bfloat16()


def scaled_by_torch(a, b, a_scale, b_scale, bias):
    """`torch._scaled_mm` applies the scales and the bias itself. It needs `multiple_of=16`."""
    if 0 in sizes_of(a, b, a_scale, b_scale):
        return in_torch(a, b, a_scale, b_scale, bias)
    scales = packed(a_scale), packed(b_scale).view(1, -1)
    return torch._scaled_mm(
        packed(a), packed(b).T, *scales, None if bias is None else packed(bias), None, torch.bfloat16
    )


def in_torch(a, b, a_scale, b_scale, bias):
    """It scales before it sums, and its result is column-major."""
    sizes_of(a, b, a_scale, b_scale)
    flipped = b.float().mul_(b_scale) @ a.float().mul_(a_scale).T
    return (flipped if bias is None else flipped.add_(bias[:, None])).bfloat16().T
