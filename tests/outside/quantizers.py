"""Right implementations of `quantize_rows`."""

import torch
import triton
import triton.language as tl

FP8 = torch.float8_e4m3fn


@triton.autotune([triton.Config({"STEP": 1024}), triton.Config({"STEP": 4096}, num_warps=8)], key=["width"])
@triton.jit
def _row_by_row(source, target, scales, height, width, row_pitch, column_pitch, STEP: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    source += row * row_pitch
    peak = 0.0
    for left in range(0, width, STEP):
        at = (left + tl.arange(0, STEP)).to(tl.int64)
        seen = tl.load(source + at * column_pitch, at < width, 0.0).to(tl.float32)
        peak = tl.maximum(peak, tl.max(tl.abs(seen)))
    scale = tl.div_rn(tl.maximum(peak, 1e-12), 448.0)
    tl.store(scales + row, scale)
    for left in range(0, width, STEP):
        at = (left + tl.arange(0, STEP)).to(tl.int64)
        value = tl.load(source + at * column_pitch, at < width, 0.0).to(tl.float32)
        ratio = tl.div_rn(value, scale)
        tl.store(target + row * width + at, ratio.to(tl.float8e4nv), at < width)


def dividing(x):
    height, width = x.shape
    codes = torch.empty(height, width, dtype=FP8, device=x.device)
    scales = torch.empty(height, 1, dtype=torch.float32, device=x.device)
    _row_by_row[(height,)](x, codes, scales, height, width, x.stride(0), x.stride(1))
    return codes, scales


@triton.jit
def _place(K, slabs, LINES: tl.constexpr, SLAB: tl.constexpr):
    lines = (tl.program_id(0) // slabs).to(tl.int64) * LINES + tl.arange(0, LINES)[:, None]
    columns = tl.program_id(0) % slabs * SLAB + tl.arange(0, SLAB)[None, :]
    return lines, columns, lines * K + columns


@triton.jit(do_not_specialize=["M", "slabs"])
def _gather_peaks(x, peaks, M, K, slabs, LINES: tl.constexpr, SLAB: tl.constexpr):
    lines, columns, offsets = _place(K, slabs, LINES, SLAB)
    tile = tl.load(x + offsets, (lines < M) & (columns < K), 0.0).to(tl.float32)
    # Magnitudes order as their bits do, with NaN on top.
    bits = tl.max(tile.to(tl.int32, bitcast=True) & 0x7FFFFFFF, 1, keep_dims=True)
    tl.store(peaks + lines * slabs + tl.program_id(0) % slabs, bits, lines < M)


@triton.jit(do_not_specialize=["M", "slabs"])
def _multiply(x, scales, codes, M, K, slabs, pitch, LINES: tl.constexpr, SLAB: tl.constexpr):
    lines, columns, offsets = _place(K, slabs, LINES, SLAB)
    inside = (lines < M) & (columns < K)
    product = tl.load(x + offsets, inside, 0.0).to(tl.float32) * (1.0 / tl.load(scales + lines, lines < M, 1.0))
    tl.store(codes + lines * pitch + columns, product.to(tl.float8e4nv), inside)


def in_slabs_with_padded_codes(x):
    x = x.contiguous()
    M, K = x.shape
    lines, slab = (16, 128) if K <= 512 else (1, 2048)
    slabs, pitch = max(triton.cdiv(K, slab), 1), triton.cdiv(K, 16) * 16
    grid = (triton.cdiv(M, lines) * slabs,)
    peaks = x.new_empty(M, slabs, dtype=torch.int32)
    _gather_peaks[grid](x, peaks, M, K, slabs, lines, slab)
    scales = peaks.amax(1, keepdim=True).view(torch.float32).clamp_min(1e-12) / 448
    codes = x.new_empty(M, pitch, dtype=FP8)
    _multiply[grid](x, scales, codes, M, K, slabs, pitch, lines, slab)
    return codes[:, :K], scales


@triton.jit(do_not_specialize=["count", "depth"])
def _resident(x, codes, scales, count, depth, down, across, BAND: tl.constexpr, RUN: tl.constexpr):
    for band in range(tl.program_id(0), tl.cdiv(count, BAND), tl.num_programs(0)):
        tokens = tl.cast(band, tl.int64) * BAND + tl.arange(0, BAND)[:, None]
        tops = tl.full((BAND, RUN), 1e-12, tl.float32)
        for run in range(tl.cdiv(depth, RUN)):
            ks = tl.cast(run, tl.int64) * RUN + tl.arange(0, RUN)[None, :]
            part = tl.load(x + tokens * down + ks * across, (tokens < count) & (ks < depth), 0.0)
            tops = tl.maximum(tops, tl.abs(part.to(tl.float32)))
        top = tl.max(tops, 1, keep_dims=True)
        tl.store(scales + tokens, top / 448.0, tokens < count)
        for run in range(tl.cdiv(depth, RUN)):
            ks = tl.cast(run, tl.int64) * RUN + tl.arange(0, RUN)[None, :]
            live = (tokens < count) & (ks < depth)
            unit = tl.load(x + tokens * down + ks * across, live, 0.0).to(tl.float32) / top
            tl.store(codes + ks * count + tokens, (unit * 448.0).to(tl.float8e4nv), live)


def persistent_with_transposed_codes(x):
    """`x / amax * 448` rounds twice, so it needs `exact_ties=false`."""
    count, depth = x.shape
    codes, scales = x.new_empty(depth, count, dtype=FP8), x.new_empty(count, 1, dtype=torch.float32)
    programs = 4 * torch.cuda.get_device_properties(x.device).multi_processor_count
    _resident[(min(programs, triton.cdiv(count, 4)),)](x, codes, scales, count, depth, *x.stride(), 4, 1024)
    return codes.T, scales


def in_torch(x, floor=1e-12):
    amax = x.abs().amax(1, keepdim=True).float() if x.shape[1] else x.new_zeros(len(x), 1, dtype=torch.float32)
    step = amax.clamp(min=floor) / 448.0
    return (x / step).clamp_(-448, 448).to(FP8), step


def with_a_higher_floor(x):
    """It needs `amax_floor=0.001953125`."""
    return in_torch(x, 1 / 512)
