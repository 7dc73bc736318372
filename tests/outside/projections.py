"""Right implementations of `project_residual`."""

import torch
import triton
import triton.language as tl


def sizes_of(x, codes, row_scales, residual, residual_scales):
    N, K = codes.shape
    assert K % 128 == 0
    assert x.shape[1] == K
    assert row_scales.shape == (N,)
    assert residual.shape == (N, K // 2)
    assert residual_scales.shape == (N, K // 128)
    return len(x), N, K


@triton.jit(do_not_specialize=["M", "N", "sn", "rn", "rg"])
def _formed(X, Q, S, C, R, Y, M, N, K, xm, xk, qn, qk, sn, cn, ck, rn, rg, PRECISION: tl.constexpr):
    bands = tl.cdiv(N, 32)
    m = (tl.program_id(0) // bands).to(tl.int64) * 16 + tl.arange(0, 16)[:, None]
    n = (tl.program_id(0) % bands).to(tl.int64) * 32 + tl.arange(0, 32)[None, :]
    s = tl.load(S + n * sn, n < N, 0.0)
    y = tl.zeros((16, 32), tl.float32)
    for g in range(K // 128):
        k = tl.cast(g, tl.int64) * 128 + tl.arange(0, 128)
        q = tl.load(Q + n * qn + k[:, None] * qk, n < N, 0.0).to(tl.float32)
        byte = tl.load(C + n * cn + k[:, None] // 2 * ck, n < N, 0).to(tl.int32)
        c = (((byte >> (tl.arange(0, 128)[:, None] % 2 * 4)) & 15) ^ 8) - 8
        r = tl.load(R + n * rn + tl.cast(g, tl.int64) * rg, n < N, 0.0)
        w = q * s + c * r
        x = tl.load(X + m * xm + k[None, :] * xk, m < M, 0.0).to(tl.float32)
        y = tl.dot(x, w, y, input_precision=PRECISION)
    tl.store(Y + m * N + n, y.to(tl.bfloat16), (m < M) & (n < N))


def in_tf32x3(x, codes, row_scales, residual, residual_scales):
    operands = x, codes, row_scales, residual, residual_scales
    M, N, K = sizes_of(*operands)
    y = torch.empty(M, N, dtype=torch.bfloat16, device=x.device)
    strides = [stride for operand in operands for stride in operand.stride()]
    _formed[(triton.cdiv(M, 16) * triton.cdiv(N, 32),)](*operands, y, M, N, K, *strides, "tf32x3")
    return y


@triton.jit(do_not_specialize=["tokens", "words", "groups"])
def _slices(x, codes, row_scales, residual, steps, parts, tokens, words, groups):
    token = (tl.program_id(0) % tokens).to(tl.int64)
    word = (tl.program_id(0) // tokens).to(tl.int64) * 32 + tl.arange(0, 32)
    known, pair = word[:, None] < words, tl.arange(0, 64)[None, :]
    coarse, fine = tl.zeros((32,), tl.float32), tl.zeros((32,), tl.float32)
    for group in range(tl.program_id(1), groups, tl.num_programs(1)):
        inputs, cell = x + (token * groups + group) * 128 + 2 * pair, word[:, None] * groups + group
        even, odd = tl.load(inputs).to(tl.float32), tl.load(inputs + 1).to(tl.float32)
        first = tl.load(codes + cell * 128 + 2 * pair, known, 0.0).to(tl.float32)
        second = tl.load(codes + cell * 128 + 2 * pair + 1, known, 0.0).to(tl.float32)
        coarse += tl.sum(even * first + odd * second, 1)
        both = tl.load(residual + cell * 64 + pair, known, 0).to(tl.int8, bitcast=True).to(tl.int32)
        step = tl.load(steps + word * groups + group, word < words, 0.0)
        fine += tl.sum(even * ((both << 28) >> 28) + odd * (both >> 4), 1) * step
    part = coarse * tl.load(row_scales + word, word < words, 0.0) + fine
    tl.store(parts + (tl.program_id(1) * tokens + token) * words + word, part, word < words)


def split_without_tensor_cores(*operands):
    tokens, words, depth = sizes_of(*operands)
    slices = min(triton.cdiv(depth, 512), 16) if tokens <= 32 else 1
    parts = operands[0].new_empty(slices, tokens, words, dtype=torch.float32)
    dense = [operand.contiguous() for operand in operands]
    _slices[(tokens * triton.cdiv(words, 32), slices)](*dense, parts, tokens, words, depth // 128)
    return parts.sum(0).bfloat16()


def in_torch(x, codes, row_scales, residual, residual_scales):
    _, height, width = sizes_of(x, codes, row_scales, residual, residual_scales)
    signed = residual.view(torch.int8)
    nibbles = torch.stack([(signed << 4) >> 4, signed >> 4], dim=-1).reshape(height, width // 128, 128)
    weight = (nibbles * residual_scales[..., None]).flatten(1).addcmul_(codes.float(), row_scales[:, None])
    return torch.nn.functional.linear(x.float(), weight).bfloat16()
