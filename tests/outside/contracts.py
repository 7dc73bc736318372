"""Kernels as other authors write them, right and wrong, each under its built-in contract.

`tf-contract --contracts tests/outside/contracts.py` runs them all: every `right-*` must pass and every `wrong-*` must
fail. A wrong one is a right one with a small edit. Run as a script, this file prints a value for `--only` that narrows
each wrong one to the cases that should catch it.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import tf_contract as tc
from tf_contract import cases
from tf_contract.controls import planted
from tf_contract.targets import load_kernel

CONTRACT_OF = {
    "quantizers": cases.QUANTIZE_ROWS,
    "matmuls": cases.SCALED_MATMUL,
    "argmaxes": cases.ARGMAX,
    "residuals": cases.QUANTIZE_RESIDUAL,
    "projections": cases.PROJECT_RESIDUAL,
}


@dataclass(frozen=True)
class Wrong:
    contract: tc.Contract
    gate: str
    cases: str  # a glob for the names of cases of that gate, one of which must fail
    needs_gpu: bool
    raises: bool  # its fault is an exception, where the others give a wrong result

    @property
    def pattern(self):
        return f"{self.contract.name}/{self.gate}/{self.cases}"


RIGHT, WRONG = [], []


def right(file, function, **parameters):
    """Adds a right kernel, and gives the function that adds wrong versions of it."""
    target = f"{Path(__file__).with_name(file)}.py:{function}"
    original = CONTRACT_OF[file].applied_to(target, name=f"right-{file}-{function}", **parameters)
    RIGHT.append(original)

    def wrong(name, caught_by, *old_and_new, needs_gpu=False, raises=False):
        gate, _, glob = caught_by.partition("/")
        edited = cache(lambda: planted(load_kernel(original), tc.edit(gate, name, *old_and_new)))
        contract = original.applied_to(lambda *inputs: edited()(*inputs), name=f"wrong-{file}-{name.replace(' ', '-')}")
        WRONG.append(Wrong(contract, gate, glob, needs_gpu, raises))

    return wrong


def only(condition, right_text, wrong_text):
    """An edit of a Triton expression that takes effect behind a threshold."""
    return right_text, f"tl.where({condition}, {wrong_text}, {right_text})"


# A fault is one line, however long.
# ruff: noqa: E501
# fmt: off
wrong = right("quantizers", "dividing")
RATIO, PEAK = "tl.div_rn(value, scale)", "tl.maximum(peak, 1e-12)"
CLAMPED = f"tl.clamp({RATIO}, -448.0, 448.0)"
wrong("maximum of 240", "exact/*", "1e-12), 448.0)", "1e-12), 240.0)")
wrong("scale off by 4 in a million", "exact/*", "1e-12), 448.0)", "1e-12), 448.002)")
wrong("fp32 amax read as bf16", "exact/*fp32*", "tl.abs(seen)", "tl.abs(seen.to(tl.bfloat16).to(tl.float32))")
wrong("tail left out of a wide amax", "exact/*K13????", "tl.abs(seen)", "tl.where(at < 65536, tl.abs(seen), 0.0)")
wrong("floor of 1e-10", "nan/*", PEAK, "tl.maximum(peak, 1e-10)")
wrong("floor only for zero", "nan/*", PEAK, "tl.where(peak == 0, 1e-12, peak)")
wrong("no floor for one row", "nan/*-M1-*", *only("height == 1", PEAK, "peak"))
wrong("clamp in one config", "nan/*", *only("STEP == 4096", RATIO, CLAMPED))
wrong("clamp for many rows", "nan/specials*M4100*", *only("height >= 4096", RATIO, CLAMPED))
wrong("clamp on whole tiles", "nan/specials*M256*", *only("(height % 64 == 0) & (width % 512 == 0)", RATIO, CLAMPED))
wrong("Inf saturates in one row", "nan/*-M1-*", "tl.abs(seen)", "tl.where((height == 1) & (tl.abs(seen) > 3.4e38), 0.0, tl.abs(seen))")
wrong("zero loses its sign", "ties/*", RATIO, f"tl.where(value == 0, 0.0, {RATIO})")
wrong("wide fp16 ties go up", "ties/midpoints-fp16*K13????", *only("(width > 16384) & (source.dtype.element_ty == tl.float16)", RATIO, f"{RATIO} * 1.0000002"))
wrong("ratio off by 4 in a million", "ties/near*", *only("(scale.to(tl.int32, bitcast=True) & 0x7FFFFF) != 0", RATIO, f"{RATIO} * 0.999996"))
wrong("reciprocal for few rows", "repeat/alone-near*", *only("height <= 16", RATIO, "value * tl.div_rn(1.0, scale)"))
wrong("no scale without columns", "limits/empty*", "tl.store(scales + row, scale)", "tl.store(scales + row, scale, width > 0)")
wrong("row stride from the shape", "limits/padded*", "x.stride(0), x.stride(1)", "width * x.stride(1), x.stride(1)")
wrong("codes with the strides of x", "limits/transposed*", "torch.empty(height, width, dtype=FP8, device=x.device)", "torch.empty_like(x, dtype=FP8)")
wrong("32-bit offset in wide rows", "limits/far*", *only("width > 8192", "row * row_pitch", "row.to(tl.int32) * row_pitch"))
wrong("rows on axis 1", "limits/tall*", "row = tl.program_id(0)", "row = tl.program_id(1)", "[(height,)]", "[(1, height)]")
wrong = right("quantizers", "in_slabs_with_padded_codes")
wrong("reads into the next row", "limits/fenced-after*", "tl.load(x + offsets, inside, 0.0)", "tl.load(x + offsets, lines < M, 0.0)")
wrong("padded rows pass as dense when wide", "limits/ragged*", "x = x.contiguous()", "x = x if x.stride(1) == 1 and x.stride(0) and x.shape[1] > 16384 else x.contiguous()")
wrong("32-bit offset in narrow rows", "limits/past-int32*", "lines * K + columns", "(lines.to(tl.int32) if LINES > 1 else lines) * K + columns")
wrong("claims alignment", "limits/misaligned*", "    tile = tl.load(x + offsets,", "    tile = tl.load(tl.multiple_of(x + offsets, (16, 16)),")
right("quantizers", "persistent_with_transposed_codes", exact_ties=False)
wrong = right("quantizers", "in_torch")
wrong("divides in place", "repeat/again*", "(x / step)", "(x.div_(step) if x.dtype == torch.float32 else x / step)")
wrong("ignores the stream", "repeat/stream*", "    return (x / step)", "    with torch.cuda.stream(torch.cuda.default_stream()):\n        return (x / step)")
wrong("waits for the host", "repeat/graph*", "    step = amax", "    amax.sum().item()\n    step = amax")
right("quantizers", "with_a_higher_floor", amax_floor=1 / 512)

wrong = right("matmuls", "autotuned")
DOT, ROUNDED = "acc = tl.dot(lhs, rhs, acc, max_num_imprecise_acc=128)", "acc.to(tl.bfloat16)"
BIAS = "tl.load(BIAS + n % N * bias_step).to(tl.float32)"
def unpromoted(condition):
    return DOT, f"if {condition}:\n            acc = tl.dot(lhs, rhs, acc)\n        else:\n            {DOT}"
wrong("promotes every 256", "exact/cancelling*", "acc=128", "acc=BK", '"BN": 32, "BK": 128', '"BN": 32, "BK": 256')
wrong("unpromoted in one config", "exact/cancelling*", *unpromoted("BN == 128"))
wrong("unpromoted for many rows", "exact/cancelling*M4100*", *unpromoted("M >= 2048"))
wrong("unpromoted on whole tiles", "exact/cancelling*M256*", *unpromoted("(M % 128 == 0) & (N % 128 == 0) & (K % 128 == 0)"))
wrong("one scale for a whole tile", "exact/integers*M256-N256*", *only("(M % 256 == 0) & (N % 256 == 0)", "n % N * sb_step", "n // 128 * 128 * sb_step"))
wrong("bias dropped past the last 256", "exact/integers-bias*N4100*", *only("(N > 2048) & (n >= N // 256 * 256)", BIAS, "0.0"))
wrong("bias through fp16", "nan/extreme*", BIAS, f"{BIAS}.to(tl.float16).to(tl.float32)")
wrong("rounded before the bias when wide", "ties/midpoints-bias*N4100*", "        acc += tl.load(BIAS", f"        acc = tl.where(N >= 1024, {ROUNDED}.to(tl.float32), acc)\n        acc += tl.load(BIAS")
wrong("clamp for large outputs", "nan/specials*M256*", *only("(M > 128) & (N > 128)", ROUNDED, "tl.clamp(acc, -3e38, 3e38).to(tl.bfloat16)"))
wrong("rounded through fp16", "exact/single*", ROUNDED, "acc.to(tl.float16).to(tl.bfloat16)")
wrong("no column mask in one config", "limits/*", "(n[None, :] < N))", "((n[None, :] < N) | (BN == 128)))")
wrong("bias stride ignored for one token", "limits/stepped*", "0 if bias is None else bias.stride(0)", "1 if bias is None or M == 1 else bias.stride(0)")
wrong("b takes the stride of a", "limits/padded*", "*a.stride(), *b.stride()", "*a.stride(), *a.stride()")
wrong("long scales accepted", "limits/refuses*", "b_scale.numel() == len(b)", "b_scale.numel() >= len(b)")
wrong = right("matmuls", "split_k")
wrong("slices overlap for few rows", "exact/*", "end = tl.minimum(begin + share, K)", "end = tl.minimum(begin + tl.where(M <= 8, tl.cdiv(share, 64) * 64, share), K)")
wrong("bf16 partial sums for one token", "exact/cancelling*", "N, dtype=torch.float32)", "N, dtype=torch.bfloat16 if M == 1 and K > 2048 else torch.float32)")
wrong("sum narrowed before scaling", "nan/*", "whole = whole *", "whole = whole.to(tl.float16) *")
wrong("empty slices left unwritten", "limits/empty*", "total, (i < M) & (j < N))", "total, (i < M) & (j < N) & ((begin < end) | (M > 8)))")
wrong("slices added atomically", "repeat/order*", "tl.store(partial + (tl.program_id(1) * M + i) * N + j,", "tl.atomic_add(partial + i * N + j,", "a.new_empty(splits,", "a.new_zeros(splits,")
wrong("32-bit offset of b", "limits/past-int32*", "b + j * K", "b + j.to(tl.int32) * K")
wrong = right("matmuls", "in_cublas", multiple_of=16)
wrong("fast accumulation", "exact/cancelling*", "use_fast_accum=False", "use_fast_accum=True")
right("matmuls", "scaled_by_torch", multiple_of=16)
wrong = right("matmuls", "in_torch")
wrong("subnormal codes flushed", "exact/*", "a.float().mul_", "torch.where(a.float().abs() < 2**-6, 0.0, a.float()).mul_")
wrong("zero scale hides NaN", "nan/*", "b.float().mul_(b_scale)", "torch.where(b_scale == 0, 0.0, b.float() * b_scale)")

wrong = right("argmaxes", "scanning_to_int32")
wrong("logits through fp16", "exact/*", 'float("-inf")).to(tl.float32)', 'float("-inf")).to(tl.float16).to(tl.float32)')
wrong("last NaN wins", "nan/*", "((value != value) & ~both_nan)", "(value != value)")
wrong("all -Inf gives the start value", "nan/*", "top, holder = _better(logit, token,", 'top, holder = _better(logit, tl.where(logit == float("-inf"), NOBODY, token),')
wrong("zero padding in one config", "ties/negative*", 'token < V, float("-inf"))', 'token < V, 0.0 if LANES == 4096 else float("-inf"))')
wrong("the tree picks among equals", "ties/*", " | (level & (index < rival_index))", " | level")
wrong("fast path forgets the batch", "exact/*-M3-*", "_scan[(M,)]", "_scan[(1 if M <= 4 and V > 4096 else M,)]")
wrong("column stride ignored in a vocabulary", "limits/stepped*", "logits.stride(1))", "logits.stride(1) if V < 100_000 else 1)")
wrong("empty rows accepted", "limits/refuses*", "if not V:", "if False:")
wrong = right("argmaxes", "in_two_rounds")
wrong("only 64 heats count", "exact/*V2?????", "taken = tl.arange(0, FIELD) < chunks", "taken = tl.arange(0, FIELD) < tl.minimum(chunks, 64)")
wrong("16-bit ids for a large batch", "exact/*M130*", "    _final[(batch,)]", "    names &= 0xFFFF if batch >= 64 else -1\n    _final[(batch,)]")
wrong("final drops NaN for one token", "nan/*", "    _final[(batch,)]", "    if batch == 1 and V > 32768:\n        scores.nan_to_num_(-torch.inf, torch.inf, -torch.inf)\n    _final[(batch,)]")
wrong("32-bit offset in a vocabulary", "limits/past-int32*", "(heat // chunks).to(tl.int64) * V", "tl.where(V > 65536, heat // chunks * V, (heat // chunks).to(tl.int64) * V)")
wrong = right("argmaxes", "by_atomic_keys")
wrong("zeros differ by sign", "ties/*", "0x10000 - word", "0xFFFF - word")
wrong("negative NaN loses", "nan/*", "(word & 0x7FFF) > 0x7F80", "(word > 0x7F80) & (word < 0x8000)")
wrong("keys never cleared", "repeat/again*", "logits.new_zeros(rows,", "logits.new_empty(rows,")
wrong = right("argmaxes", "in_torch")
wrong("last of equals for one token", "ties/*", "return logits.argmax(dim=-1)", "last = logits.shape[1] - 1\n    return last - logits.flip(1).argmax(1) if len(logits) == 1 and last > 65536 else logits.argmax(1)")

wrong = right("residuals", "in_two_kernels")
wrong("nibbles swapped", "exact/*", "_nibbles(even, r) + 16 * _nibbles(odd, r)", "_nibbles(odd, r) + 16 * _nibbles(even, r)")
wrong("nibbles cut", "exact/*", "libdevice.rint(tl.div_rn(d, r))", "tl.div_rn(d, r)")
wrong("step from even columns when wide", "exact/*", *only("groups > 64", "tl.abs(odd)", "0.0"))
wrong("step through fp16 in a vocabulary", "limits/tall*", "steps + group, r,", "steps + group, tl.where(N > 131072, r.to(tl.float16).to(tl.float32), r),")
wrong("floor of 1e-12", "nan/*", "amax < 2.0**-100, 1.0, tl.div_rn(amax,", "amax == 0, 1.0, tl.div_rn(tl.maximum(amax, 1e-12),")
wrong("tiny rows begin at 1e-30", "nan/*", "amax < 2.0**-100", "amax < 1e-30")
wrong("small steps dropped", "exact/every*", "tl.where(r > 0, r, 1.0)", "tl.where(r > 1e-33, r, 1.0)")
wrong("zero group divides by zero", "nan/*", "    r = tl.where(r > 0, r, 1.0)\n", "")
wrong("NaN becomes nibble 8", "nan/*", "7.0), 0.0)", "7.0), -8.0)")
wrong("ties go up when wide", "ties/*", "scaled.to(tl.float8e4nv)", "(scaled * (1.0000002 if SPAN > 128 else 1.0)).to(tl.float8e4nv)")
wrong("odd columns ignore the stride", "limits/*", "weights + wk", "weights + 1")
wrong("codes masked by row only", "limits/*", "scaled.to(tl.float8e4nv), (n < N) & (k < K)", "scaled.to(tl.float8e4nv), n < N")
wrong("32-bit group offset", "limits/past-int32*", "codes + group * 128", "codes + group.to(tl.int32) * 128")
wrong("half groups accepted", "limits/refuses*", "K % 128", "K % 64")
wrong = right("residuals", "in_torch")
wrong("NaN counts as zero", "nan/*", "    top = w.abs()", "    w = w.masked_fill(w.isnan(), 0.0)\n    top = w.abs()")
wrong("no rows raise", "limits/empty*", "height, width // 128, 128", "height, -1, 128", raises=True)
right("residuals", "with_other_ties", exact_ties=False)

wrong = right("projections", "in_tf32x3")
PRECISION = '*strides, "tf32x3")'
wrong("TF32 for a batch", "exact/*", PRECISION, '*strides, "tf32" if M > 16 else "tf32x3")')
wrong("TF32 in a vocabulary", "exact/*vocabulary*", PRECISION, '*strides, "tf32" if N > 100_000 else "tf32x3")')
wrong("fp16 weights for one deep token", "exact/nearly*", *only("(M == 1) & (K >= 3072)", "q * s + c * r", "(q * s + c * r).to(tl.float16).to(tl.float32)"))
wrong("correction through bf16", "exact/*", "q * s + c * r", "q * s + (c * r).to(tl.bfloat16)")
wrong("nibble 8 reads as 8", "exact/*", "w = q * s", "c = tl.where(c == -8, 8, c)\n        w = q * s")
wrong("zero nibble hides a NaN step", "nan/*", "q * s + c * r", "q * s + tl.where(c == 0, 0.0, c * r)")
wrong("zero input hides a NaN weight", "nan/*", "        y = tl.dot(x, w,", "        if tl.max((x != 0).to(tl.int32)) > 0:\n            y = tl.dot(x, w,")
wrong("x through fp16", "nan/*", "m < M, 0.0).to(tl.float32)", "m < M, 0.0).to(tl.float16).to(tl.float32)")
wrong("result cut", "ties/*", "y.to(tl.bfloat16)", 'y.to(tl.bfloat16, "rtz")')
wrong("step stride from the shape", "limits/padded*", "R + n * rn", "R + n * (K // 128) * rg")
wrong("scales read past the end", "limits/fenced-after*", "tl.load(S + n * sn, n < N, 0.0)", "tl.load(S + n * sn)")
wrong("steps checked by their number", "limits/refuses*", "residual_scales.shape == (N, K // 128)", "residual_scales.numel() == N * K // 128")
wrong = right("projections", "split_without_tensor_cores")
wrong("last group of an odd count uncorrected", "exact/*", "1) * step", "1) * tl.where((groups > 16) & (group >= groups // 2 * 2), 0.0, step)")
wrong("parts rounded apart", "ties/*", "words, dtype=torch.float32)", "words, dtype=torch.bfloat16)")
wrong("slices added atomically", "repeat/order*", "tl.store(parts + (tl.program_id(1) * tokens + token)", "tl.atomic_add(parts + token", "new_empty(slices,", "new_zeros(slices,")
wrong("NaN cleared in a vocabulary", "nan/*vocabulary*", "parts.sum(0)", "(parts.nan_to_num(0.0, torch.inf, -torch.inf) if words > 100_000 else parts).sum(0)")
wrong("tokens on axis 2", "limits/tall*", "(tl.program_id(0) % tokens)", "tl.program_id(2)", "(tl.program_id(0) // tokens)", "tl.program_id(0)", "(tokens * triton.cdiv(words, 32), slices)", "(triton.cdiv(words, 32), slices, tokens)")
wrong = right("projections", "in_torch")
wrong("weight cached by address", "repeat/again*", "    return torch.nn", "    weight = vars(in_torch).setdefault((codes.data_ptr(), codes.shape), (codes, weight))[1]\n    return torch.nn")
# fmt: on

WRONG_CONTRACTS = [each.contract for each in WRONG]

if __name__ == "__main__":
    print(",".join(["right-*", *(each.pattern for each in WRONG)]))
