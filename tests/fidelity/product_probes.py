"""Probes of `tl.dot` and `torch._scaled_mm`, each over several kinds of operands."""

from functools import partial

import ml_dtypes
import numpy as np
import torch
import triton
import triton.language as tl
from probe import BF16, E4M3, E5M2, FP16, FP32, FP64, Probe, from_bits, from_gpu, random_bits, random_floats, to_gpu

KINDS = ("mixed", "positive", "wide", "tiny", "underflowing", "huge", "special", "integers", "sparse", "zeros")


@triton.jit
def product(a, b, c, out, steps, SHAPE: tl.constexpr, ADD: tl.constexpr, PRECISION: tl.constexpr, RUN: tl.constexpr):
    B: tl.constexpr = SHAPE[0]
    M: tl.constexpr = SHAPE[1]
    N: tl.constexpr = SHAPE[2]
    K: tl.constexpr = SHAPE[3]
    rows, columns, depths = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, K)
    a += rows * steps * K + depths[None, :]
    b += columns * steps * K + depths[:, None]
    places = rows * N + columns
    if B > 1:
        batch = tl.arange(0, B)[:, None, None]
        a, b = a[None, :, :] + batch * M * steps * K, b[None, :, :] + batch * N * steps * K
        places = places[None, :, :] + batch * M * N
    total = tl.load(c + places)
    for step in range(steps):
        x, y = tl.load(a + step * K), tl.load(b + step * K)
        if ADD:
            total += tl.dot(x, y, None, PRECISION, max_num_imprecise_acc=RUN, out_dtype=total.dtype)
        else:
            total = tl.dot(x, y, total, PRECISION, max_num_imprecise_acc=RUN, out_dtype=total.dtype)
    tl.store(out + places, total)


def exponent_ranges(kind, left, right, result):
    """For `a`, `b` and the accumulator."""
    infos = [ml_dtypes.finfo(dtype) for dtype in (left, right, result)]
    if kind == "wide":
        return [(max(info.minexp - info.nmant, -40), min(info.maxexp, 40)) for info in infos]
    if kind == "tiny":
        a, b, c = infos
        least = max(a.minexp + b.nmant - 12, c.minexp - c.nmant)
        return [(a.minexp - a.nmant, a.minexp + 1), (b.nmant - 12, b.nmant), (least - 4, least + 4)]
    last = infos[2]
    if kind == "underflowing":
        tops = [max(last.minexp // 2 - 2, info.minexp) for info in infos[:2]]
        return [(top - 8, top) for top in (*tops, sum(tops))]
    if kind == "huge":
        tops = [min(last.maxexp // 2 - 1, info.maxexp - 1) for info in infos[:2]]
        return [(top - 3, top) for top in (*tops, min(sum(tops) + 2, last.maxexp - 1))]
    return [(-3, 1), (-3, 1), (-6, 5)]


def operands(kind, dtypes, shapes):
    if dtypes[0] == "int8":
        a, b, c = (random_bits(name, *shape) for name, shape in zip("abc", shapes, strict=True))
        c = c % 2**18 + 2**31 - 2**17 if kind == "huge" else c  # around the place where int32 wraps
        return list(map(from_bits, (a, b, c), dtypes))
    arrays = []
    for name, dtype, shape, span in zip("abc", dtypes, shapes, exponent_ranges(kind, *dtypes), strict=True):
        values, dice = random_floats(name + kind, dtype, *span, *shape), random_bits(kind + name, *shape)
        if kind == "positive":
            values = np.abs(values)
        elif kind == "integers":
            values = (dice % 5 - 2.0).astype(dtype)
        elif kind == "special":
            rare = dice % (4 * shape[-1]) < 2
            values[rare] = np.array([np.inf, -np.inf, np.inf, np.nan, 0.0]).astype(dtype)[(dice[rare] >> 32) % 5]
        elif kind == "sparse":
            values[dice % 4 > (2 if name == "c" else 0)] = 0
            if name != "c":
                values[..., shape[-2] // 2 + 1 :, :] = values[..., shape[-1] // 2 - 3 :] = 0
        elif kind == "zeros":
            values[...] = -0.0 if name == "a" else 0.0
            values[..., ::2, :] = -values[..., ::2, :]
        arrays.append(values)
    return arrays


def run_dot(dtypes, shape, steps, warps, add, precision, run):
    batch, rows, columns, depth = shape
    shapes = [(batch, rows, depth * steps), (batch, columns, depth * steps), (batch, rows, columns)]
    outputs = {}
    for kind in ("mixed", "huge") if dtypes[0] == "int8" else KINDS:
        a, b, c = map(to_gpu, operands(kind, dtypes, shapes))
        out = torch.empty_like(c)
        product[(1,)](a, b, c, out, steps, shape, add, precision, run, num_warps=warps, num_stages=2)
        outputs[kind] = from_gpu(out)
    return outputs


def dot(left, right=None, *, into=FP32, tile=(64, 16, 64), batch=1, warps=4, add=False, precision=None, run=None):
    dtypes = (left, right or left, into)
    details = {"batch": batch > 1 and batch, "warps": warps != 4 and warps, "precision": precision}
    name = f"dot/{left}*{dtypes[1]}{'+=' if add else '->'}{into}/{'x'.join(map(str, tile))}"
    name += "".join(f",{key}={value}" for key, value in details.items() if value)
    name += f",run={run}" * (run is not None)
    return Probe(name, partial(run_dot, dtypes, (batch, *tile), 2, warps, add, precision, run))


SMALL, DEEP = (16, 16, 32), (64, 16, 128)
DOTS = [
    *(dot(left, right) for left in (E4M3, E5M2) for right in (E4M3, E5M2)),
    *(dot(E4M3, tile=DEEP, run=run) for run in (0, 16, 32, 48, 64, 96, 128)),
    *(dot(E4M3, add=True, run=run) for run in (None, 0, 32)),
    *(dot(E4M3, tile=tile) for tile in ((32, 16, 64), (4, 8, 32), (64, 8, 32), (64, 4, 32), (128, 32, 32))),
    *(dot(E4M3, warps=warps) for warps in (2, 8)),
    dot(E4M3, batch=2),
    dot(E4M3, tile=(16, 64, 128), warps=8),
    dot(E5M2, tile=SMALL),
    dot(E4M3, E5M2, tile=SMALL),
    *(dot(dtype, into=FP16, tile=tile) for dtype in (E4M3, E5M2, FP16) for tile in ((64, 16, 64), SMALL)),
    dot(E4M3, into=FP16, run=32),
    dot(E4M3, into=FP16, run=0),
    dot(FP16, into=FP16, add=True),
    *(dot(dtype, tile=tile) for dtype in (BF16, FP16, FP32) for tile in ((64, 16, 32), SMALL)),
    dot(BF16, add=True),
    dot(BF16, tile=SMALL, batch=2, warps=2),
    dot(BF16, warps=8),
    *(dot(FP32, tile=tile, precision=each) for each in ("tf32x3", "bf16x3") for tile in ((64, 16, 16), SMALL)),
    *(dot(FP32, tile=SMALL, precision=each) for each in ("ieee", "bf16x6")),
    dot(FP32, tile=(16, 16, 16), precision="ieee", add=True),
    *(dot(FP64, into=FP64, tile=tile) for tile in ((16, 16, 16), (64, 16, 32))),
    *(dot("int8", into="int32", tile=tile) for tile in ((64, 16, 64), SMALL)),
]


@triton.jit
def load_matrix(pointer, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return tl.load(pointer + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :])


@triton.jit
def scaled_product(a, a_scale, b, b_scale, c, M: tl.constexpr, A: tl.constexpr, B: tl.constexpr, FAST: tl.constexpr):
    x, y = load_matrix(a, M, 64 if A == "e2m1" else 128), load_matrix(b, 16, 64 if B == "e2m1" else 128).T
    if a_scale is not None:
        a_scale = load_matrix(a_scale, M, 4)
    if b_scale is not None:
        b_scale = load_matrix(b_scale, 16, 4)
    total = tl.dot_scaled(x, a_scale, A, y, b_scale, B, load_matrix(c, M, 16), fast_math=FAST)
    tl.store(c + tl.arange(0, M)[:, None] * 16 + tl.arange(0, 16)[None, :], total)


def scaled_operand(kind, side, format, rows):
    dtype = {"e4m3": E4M3, "e5m2": E5M2, "bf16": BF16, "fp16": FP16}.get(format)
    if dtype:
        values = operands("wide" if kind == "extreme" else kind, (dtype,) * 3, [(rows, 128)] * 3)["ab".index(side)]
    else:
        values = from_bits(random_bits(side, rows, 64), "uint8")
    dice = random_bits(side + kind, rows, 4)
    scales = np.array([0, 1, 2, 110, 127, 145, 254, 255])[dice % 8] if kind == "extreme" else 0
    scales = np.where((kind == "extreme") & (dice >> 61 == 0), scales, (dice % 12 + 121).astype(int))
    return to_gpu(values), None if format in ("bf16", "fp16") else to_gpu(scales.astype(np.uint8))


def run_scaled_dot(left, right, rows, fast):
    outputs = {}
    for kind in ("mixed", "special", "extreme"):
        c = to_gpu(random_floats("c", FP32, -6, 5, rows, 16))
        a, b = scaled_operand(kind, "a", left, rows), scaled_operand(kind, "b", right, 16)
        scaled_product[(1,)](*a, *b, c, rows, left, right, fast)
        outputs[kind] = from_gpu(c)
    return outputs


SCALED_DOTS = [
    Probe(f"dot_scaled/{left}*{right},{rows=},{fast=}", partial(run_scaled_dot, left, right, rows, fast))
    for left, right, fast in (
        ("e2m1", "bf16", False),
        ("bf16", "e2m1", True),
        ("e2m1", "e2m1", False),
        ("e4m3", "e2m1", False),
        ("e4m3", "e5m2", False),
        ("fp16", "e2m1", False),
        ("e5m2", "fp16", False),
    )
    for rows in (16, 64)
]


def scaled_mm_arguments(kind, shape, left=E4M3, right=E4M3, per_row=True, out=BF16, bias=None, fast=False):
    rows, columns, depth = shape
    a, b, _ = operands(kind, (left, right, FP32), [(rows, depth), (columns, depth), (1, 1)])
    scale_a = np.abs(random_floats("rows", FP32, -4, 0, rows if per_row else 1, 1))
    scale_b = np.abs(random_floats("columns", FP32, -4, 0, 1, columns if per_row else 1))
    return {
        "input": to_gpu(a),
        "mat2": to_gpu(b).T,
        "scale_a": to_gpu(scale_a),
        "scale_b": to_gpu(scale_b),
        "bias": bias and to_gpu(random_floats("bias", bias, -2, 2, columns)),
        "out_dtype": out and getattr(torch, out),
        "use_fast_accum": fast,
    }


def run_scaled_mm(shape, **options):
    return {
        kind: from_gpu(torch._scaled_mm(**scaled_mm_arguments(kind, shape, **options)))
        for kind in ("mixed", "positive", "wide", "special")
    }


def scaled_mm(shape, **options):
    name = "scaled_mm/" + "x".join(map(str, shape)) + "".join(f",{key}={value}" for key, value in options.items())
    return Probe(name, partial(run_scaled_mm, shape, **options))


def doubtful_calls():
    def call(shape=(16, 32, 32), change=None, **options):
        arguments = scaled_mm_arguments("integers", shape, **options)
        return arguments | {name: alter(arguments[name]) for name, alter in (change or {}).items()}

    def padded(by):
        return lambda x: (
            torch.cat([x.view(torch.uint8)] * 2, 1)[:, : x.shape[1] + by].contiguous().view(x.dtype)[:, :32]
        )

    return {
        "K of 24": call((16, 32, 24)),
        "N of 24": call((16, 24, 32)),
        "M of 3": call((3, 32, 32)),
        "no rows": call(change={"input": lambda x: x[:0], "scale_a": lambda x: x[:0]}),
        "no depth": call(change={"input": lambda x: x[:, :0], "mat2": lambda x: x[:0]}),
        "depths that differ": call(change={"input": lambda x: x[:, :16]}),
        "three axes": call(change={"input": lambda x: x[None]}),
        "row-major b": call(change={"mat2": torch.Tensor.contiguous}),
        "column-major a": call(change={"input": lambda x: x.T.contiguous().T}),
        "rows 48 apart": call(change={"input": padded(16)}),
        "rows 40 apart": call(change={"input": padded(8)}),
        "bf16 operands": call(left=BF16, right=BF16),
        "flat scales": call(change={"scale_a": torch.flatten, "scale_b": torch.flatten}),
        "scalar scales": call(per_row=False, change={"scale_a": torch.squeeze, "scale_b": torch.squeeze}),
        "one scale for b only": call(change={"scale_b": lambda x: x[:, :1]}),
        "one scale for a only": call(change={"scale_a": lambda x: x[:1]}),
        "a scalar for b only": call(change={"scale_b": lambda x: x[0, 0]}),
        "a scalar for a only": call(change={"scale_a": lambda x: x[0, 0]}),
        "one row": call((1, 32, 32)),
        "bf16 scales": call(change={"scale_a": torch.Tensor.bfloat16, "scale_b": torch.Tensor.bfloat16}),
        "strided scales": call(change={"scale_a": lambda x: x.repeat(1, 2)[:, :1]}),
        "short bias": call(bias=BF16, change={"bias": lambda x: x[:16]}),
        **{
            f"{left} by {right}, {per_row=}": call(left=left, right=right, per_row=per_row)
            for left, right in ((E4M3, E5M2), (E5M2, E4M3), (E5M2, E5M2))
            for per_row in (True, False)
        },
        **{
            f"{out=}, {bias=}, {per_row=}": call(out=out, bias=bias, per_row=per_row)
            for out in (None, E5M2, BF16, FP16, FP32)
            for bias in (None, BF16, FP16, FP32)
            for per_row in (True, False)
        },
    }


def run_refusals():
    def refuses(arguments):
        try:
            torch._scaled_mm(**arguments)
        except (RuntimeError, ValueError):
            return True
        return False

    return {name: np.array([refuses(arguments)]) for name, arguments in doubtful_calls().items()}


# cuBLAS splits K for some long products of few tiles, by rules of its own. These shapes are not among them.
SCALED_MMS = [
    *(
        scaled_mm(shape, per_row=per_row, fast=fast, out=FP32)
        for shape in ((3, 32, 48), (64, 48, 400), (16, 16, 2048))
        for per_row in (True, False)
        for fast in (False, True)
    ),
    *(
        scaled_mm((64, 64, 256), per_row=per_row, **options)
        for per_row in (True, False)
        for options in ({"bias": BF16}, {"left": E5M2}, {"right": E5M2})
    ),
    *(scaled_mm((256, 512, 32), per_row=per_row, bias=FP16, out=FP16) for per_row in (True, False)),
    scaled_mm((64, 64, 256), per_row=False, out=None),
    Probe("scaled_mm/refusals", run_refusals),
]
PROBES = DOTS + SCALED_DOTS + SCALED_MMS
