"""Probes of everything but products. Each is one kernel, written out from expressions in `a`, `b` and `c`."""

import linecache
from functools import cache, partial

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from probe import (
    BF16,
    E4M3,
    E5M2,
    FLOATS,
    FP16,
    FP32,
    FP64,
    INTEGERS,
    Probe,
    edge_floats,
    every_combination,
    from_bits,
    from_gpu,
    random_bits,
    random_floats,
    to_gpu,
)
from triton.language.extra import libdevice

from tf_contract.formats import bits_of

BLOCK = 512
IN_TRITON = {name: f"tl.{name}" for name in FLOATS + INTEGERS} | {E4M3: "tl.float8e4nv", E5M2: "tl.float8e5"}
KEEP_NAN = "propagate_nan=tl.PropagateNan.ALL"


@triton.jit
def fours(x):
    return tl.reshape(x, (x.shape[0] // 4, 4))


@triton.jit
def spread(x):
    return tl.reshape(tl.broadcast_to(x[:, None], (x.shape[0], 4)), (x.shape[0] * 4,))


@triton.jit
def not_tiny(x):
    """For the few library functions whose results near the fp32 subnormals follow no rule."""
    return tl.where((tl.abs(x) < 2.0**-100) & (x != 0), 1.0, x)


@triton.jit
def maximum_or_nan(x, y):
    return tl.maximum(x, y, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def minimum_or_nan(x, y):
    return tl.minimum(x, y, propagate_nan=tl.PropagateNan.ALL)


@cache
def kernel_of(names, expressions, block):
    parameters = [f"{name}_in" for name in names] + [f"out{index}" for index in range(len(expressions))]
    lines = [f"def kernel({', '.join(parameters)}):\n", f"    i = tl.program_id(0) * {block} + tl.arange(0, {block})\n"]
    lines += [f"    {name} = tl.load({name}_in + i)\n" for name in names]
    for index, expression in enumerate(expressions):
        statement = expression if "(out," in expression else f"tl.store(out, {expression})"
        lines.append(f"    {statement.replace('(out,', f'(out{index} + i,')}\n")
    # Triton reads a kernel's source through this cache.
    file, scope = f"probe{hash(tuple(lines))}.py", {"libdevice": libdevice, **globals()}
    linecache.cache[file] = (0, None, lines, file)
    exec(compile("".join(lines), file, "exec"), scope)
    return triton.jit(scope["kernel"])


def evaluate(make_inputs, expressions):
    """`expressions` gives the dtype of each. One that names `out` updates a copy of `a` by itself."""
    inputs = make_inputs()
    count = len(inputs[0])
    block = min(BLOCK, count)
    assert count % block == 0
    outputs = {
        expression: to_gpu(inputs[0] if "(out," in expression else np.zeros(count, dtype))
        for expression, dtype in expressions.items()
    }
    kernel = kernel_of("abc"[: len(inputs)], tuple(expressions), block)
    kernel[(count // block,)](*map(to_gpu, inputs), *outputs.values())
    return {expression: from_gpu(output) for expression, output in outputs.items()}


def probe(name, make_inputs, dtype, expressions, allowed_error=None):
    typed = expressions if isinstance(expressions, dict) else dict.fromkeys(expressions, dtype)
    return Probe(name, partial(evaluate, partial(make_inputs, dtype), typed), allowed_error)


def values_to_cast(dtype):
    """Every value of a narrow type. Of a wide one, every sign, exponent and tie, and the neighbours of ties."""
    size = np.dtype(dtype).itemsize
    if size <= 2:
        return [from_bits(np.arange(256**size), dtype)]
    bits = random_bits(dtype, 3, 2**16)
    if dtype in INTEGERS:
        tie = ((bits[0] >> 55 | 1) << bits[1] % 16 | bits[0] >> 62 << 24) << bits[2] % (8 * size)
        near = np.where(bits[1] >> 63, -tie, tie) + bits[0] % 3 - 1
        return [from_bits(np.concatenate([near, bits[0] >> bits[1] % 64]), dtype)]
    tops = np.arange(2**16, dtype=np.uint64) << 16
    singles = from_bits(np.concatenate([tops, tops + (bits[0] % 17 << 12) + bits[1] % 3 - 1]), FP32)
    if dtype == FP32:
        return [singles]
    with np.errstate(invalid="ignore"):
        doubles = bits_of(singles.astype(FP64))
    doubles[2**16 :] += (bits[2] % 2 << 28) + bits[2] % 3 - 1
    doubles[-(2**12) :] = bits[0, : 2**12]
    return [doubles.view(FP64)]


def casts(source):
    targets = [name for name in FLOATS + INTEGERS if name != source]
    # Triton has no cast between FP8 and integers or fp64, nor from one FP8 to the other.
    if source in (E4M3, E5M2):
        targets = [BF16, FP16, FP32]
    elif source not in (BF16, FP16, FP32):
        targets = [name for name in targets if name not in (E4M3, E5M2)]
    expressions = {f"a.to({IN_TRITON[name]})": name for name in targets}
    for name in (BF16, FP16) if source == FP32 else ():  # the only casts that compile with rtz
        expressions[f"a.to({IN_TRITON[name]}, fp_downcast_rounding='rtz')"] = name
    if source not in (E4M3, E5M2):
        expressions |= {"a.to(tl.int1)": "int8", "(a > 1).to(tl.float16)": FP16}
    return probe(f"cast/{source}", values_to_cast, source, expressions)


def float_triples(dtype):
    edges, info = edge_floats(dtype), ml_dtypes.finfo(dtype)
    pairs = every_combination(edges, 2)
    near_one = random_floats("near", dtype, -3, 3, 3, 2048)
    # Few fraction bits make products that are ties, which only a far smaller addend breaks.
    short = from_bits(bits_of(near_one) >> info.nmant // 2 << info.nmant // 2, dtype)
    short[2] = random_floats("far", dtype, info.minexp - info.nmant, -info.nmant, 2048)
    cancelling = [*near_one[:2], -(near_one[0].astype(FP64) * near_one[1].astype(FP64)).astype(dtype)]
    parts = [
        every_combination(edges[:16], 3),
        [*pairs, pairs[0][::-1]],
        near_one,
        short,
        cancelling,
        random_floats("tiny", dtype, info.minexp - info.nmant, info.minexp + 2, 3, 1024),
        from_bits(random_bits("any", 3, 2048), dtype),
    ]
    triples = np.concatenate(parts, axis=1)
    with np.errstate(invalid="ignore"):
        triples[np.isnan(triples)] = np.nan  # a NaN's sign is part of its payload
    return list(triples)


def float_arithmetic(dtype):
    expressions = ["a + b", "a - b", "a * b", "tl.abs(a)", "tl.fma(a, b, c)", "a % b"]
    expressions += ["tl.where(a == 0, 1, -a)"]  # Triton 3.6 subtracts from zero, where 3.9 negates
    for mode in ("", KEEP_NAN):
        expressions += [f"tl.maximum(a, b, {mode})", f"tl.minimum(a, b, {mode})"]
        # Limits that mirror each other get an instruction of their own. fp64 has none, and for bf16 versions differ.
        limits = ["b, c", "-1.5, 1.5", "-tl.abs(b), tl.abs(b)", "-b, b"][: {FP64: 1, BF16: 2}.get(dtype)]
        expressions += [f"tl.clamp(a, {each}, {mode})" for each in limits]
    if dtype in (FP32, FP64):
        expressions += ["tl.floor(a)", "tl.ceil(a)"]
        expressions += ["tl.div_rn(a, b)", "tl.sqrt_rn(a)"] if dtype == FP32 else ["a / b", "tl.sqrt(a)"]
    comparisons = {f"a {relation} b": "int8" for relation in ("==", "!=", "<", "<=", ">", ">=")}
    return probe(f"arithmetic/{dtype}", float_triples, dtype, dict.fromkeys(expressions, dtype) | comparisons)


def rows_of_edges(dtype):
    values = np.array([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, ml_dtypes.finfo(dtype).smallest_subnormal])
    return [np.stack(every_combination(values.astype(dtype), 4), axis=1).ravel()]


def reductions(dtype):
    expressions = [f"spread(tl.{end}(fours(a), 1))" for end in ("max", "min")]
    expressions += [f"spread(tl.reduce(fours(a).to(tl.float32), 1, {end}imum_or_nan))" for end in ("max", "min")]
    expressions += [f"spread(tl.arg{end}(fours(tl.where(a == a, a, 0)), 1))" for end in ("max", "min")]
    expressions += ["spread(tl.sum(fours(tl.where(tl.abs(a) == 1, 0, a)), 1))"]  # no order of summing changes these
    return probe(f"reduce/{dtype}", rows_of_edges, dtype, expressions)


def integer_pairs(dtype):
    width = 8 * np.dtype(dtype).itemsize
    sizes = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 33, 63, 64, 2 ** (width // 2), 2 ** (width - 1) - 1, 2 ** (width - 1)]
    edges = from_bits(np.array([sign * size % 2**64 for size in sizes for sign in (1, -1)], np.uint64), dtype)
    bits = random_bits(dtype, 3, 1024)
    randoms = from_bits(np.stack([bits[0], bits[1] >> 64 - width + bits[2] % width]), dtype)
    return list(np.concatenate([every_combination(edges, 2), randoms], axis=1))


def integer_arithmetic(dtype):
    width = 8 * np.dtype(dtype).itemsize
    expressions = [f"a {operator} b" for operator in ("+", "-", "*", "&", "|", "^", "<", ">=", "<<", ">>")]
    expressions += [f"a {operator} (b & {width - 1})" for operator in ("<<", ">>")]
    expressions += [f"a {operator} tl.where(b == 0, 1, b)" for operator in ("//", "%")]
    expressions += ["a // b"] * (width < 64)
    expressions += ["-a", "~a", "tl.abs(a)", "tl.maximum(a, b)", "tl.minimum(a, b)", "a // 7", "a % 7"]
    expressions += [f"spread(tl.{name}(fours(a), 1))" for name in ("sum", "max", "min", "xor_sum")]
    expressions += ["tl.umulhi(a, b)"] * (width >= 32)
    return probe(f"arithmetic/{dtype}", integer_pairs, dtype, expressions)


def atomics(dtype):
    names = ["add"] if dtype in (BF16, FP16) else ["add", "max", "min", "xchg"]
    names += ["and", "or", "xor"] * (dtype in INTEGERS)
    inputs = integer_pairs if dtype in INTEGERS else float_triples
    return probe(f"atomic/{dtype}", inputs, dtype, [f"tl.atomic_{name}(out, b, sem='relaxed')" for name in names])


def function_arguments(dtype, scale=1):
    """Edges, and the ranges in which functions are used, underflow and overflow."""
    info, count = ml_dtypes.finfo(dtype), (32 if dtype == FP32 else 8) * scale
    parts = [random_floats("unit", dtype, -4, 1, 2, 4 * count), random_floats("large", dtype, 2, 7, 2, 4 * count)]
    parts += [random_floats("any", dtype, info.minexp, info.maxexp, 2, 4 * count)]
    parts += [random_floats("tiny", dtype, info.minexp - info.nmant, info.minexp, 2, 4 * count)]
    a, b = np.concatenate(parts, axis=1)
    edges = edge_floats(dtype)
    a[::4], b[::4] = np.resize(edges, 4 * count), edges[random_bits("edges", 4 * count) % 32]
    return [a, b]


def ulps(count):
    return lambda a, b, y: count * np.spacing(np.abs(y)).astype(FP64)


def growing(rate):
    return lambda a, b, y: ulps(2 + np.floor(rate * np.abs(a.astype(FP64))))(a, b, y)


def absolute(error, within=np.inf):
    return lambda a, b, y: np.where(np.abs(a) <= within, np.maximum(error, ulps(3)(a, b, y)), np.inf)


def or_flushed(count):
    return lambda a, b, y: np.maximum(ulps(count)(a, b, y), np.finfo(y.dtype).smallest_normal)


def of_one(**errors):
    return {f"libdevice.{name}(a)": ulps(count) for name, count in errors.items()}


# The bounds that NVIDIA documents for fp32. The fp64 functions are held to the same number of ulps.
APPROXIMATE = {
    "a / b": ulps(2),
    "a / 448.0": ulps(2),
    "1 / a": ulps(2),
    "tl.exp(a)": growing(1.173),
    **{f"tl.{name}(a)": ulps(2) for name in ("exp2", "rsqrt", "sin", "cos", "erf", "sqrt")},
    **{f"tl.{name}(a)": ulps(1) for name in ("log", "log2")},
    **of_one(exp=2, exp2=2, exp10=2, expm1=1, log=1, log2=1, log10=2, log1p=1, sqrt=1, rsqrt=2, cbrt=1, rcbrt=1),
    **of_one(sin=2, cos=2, tan=4, asin=2, acos=2, atan=2, sinh=3, cosh=2, tanh=2, asinh=3, acosh=4, atanh=3),
    **of_one(erf=2, erfinv=2),
    # These flush only the smaller of their subnormal results.
    **{f"libdevice.{name}(a)": or_flushed(count) for name, count in {"erfc": 4, "erfcx": 4, "normcdf": 5}.items()},
    "libdevice.normcdfinv(not_tiny(a))": ulps(5),
    "libdevice.lgamma(tl.abs(a))": ulps(6),
    "libdevice.pow(not_tiny(a), b)": ulps(4),
    "libdevice.atan2(a, b)": ulps(3),
    "libdevice.hypot(a * 0.5, b * 0.5)": ulps(3),  # in fp64 it overflows at the very largest number
}
FAST = {
    "libdevice.fast_expf(a)": growing(1.173),
    "libdevice.fast_exp10f(a)": growing(2.97),
    "libdevice.fast_dividef(a, b)": ulps(2),
    **{f"libdevice.fast_{name}f(a)": absolute(2**-21.19, np.pi) for name in ("sin", "cos")},
    **{f"libdevice.fast_{name}f(a)": absolute(2**-21.41) for name in ("log", "log2", "log10")},
}


def approximations(dtype):
    errors = APPROXIMATE | (FAST if dtype == FP32 else {})
    return probe(
        f"approximate/{dtype}",
        function_arguments,
        dtype,
        list(errors),
        lambda expression, values: errors[expression](*function_arguments(dtype), values),
    )


def exact_library(dtype):
    small = "(tl.arange(0, 512) % 64 - 32)"
    unary = ("floor", "ceil", "trunc", "rint", "nearbyint", "round", "abs", "logb", "sqrt_rn", "rcp_rn")
    binary = ("copysign", "nextafter", "fdim", "add_rn", "sub_rn", "mul_rn", "div_rn")
    floats = [f"{name}(a)" for name in unary] + [f"{name}(a, b)" for name in binary]
    floats += ["fmod(a, not_tiny(b))", "fma(a, b, c)", "fma_rn(a, b, c)", f"ldexp(a, {small})", f"scalbn(a, {small})"]
    integers = ["isnan", "isinf", "signbit", "ilogb", "llrint", "llround"]
    if dtype == FP32:
        floats += ["saturatef(a)"]
        integers += ["finitef", "float_as_int", *(f"float2int_r{mode}" for mode in "nzdu")]
    expressions = {f"libdevice.{call}": dtype for call in floats}
    expressions |= {f"libdevice.{name}(a)": "int64" for name in integers}
    return probe(f"libdevice/{dtype}", float_triples, dtype, expressions)


def integer_library(dtype):
    calls = ["abs(a)", "popc(a)", "clz(a)", "ffs(a)", "brev(a)", "mulhi(a, b)"]
    return probe(f"libdevice/{dtype}", integer_pairs, dtype, [f"libdevice.{call}" for call in calls])


PROBES = [
    *map(casts, FLOATS + INTEGERS),
    *map(float_arithmetic, FLOATS[2:]),
    *map(reductions, FLOATS[2:]),
    *map(integer_arithmetic, INTEGERS),
    *map(atomics, FLOATS[2:] + INTEGERS[4:]),
    *map(approximations, (FP32, FP64)),
    *map(exact_library, (FP32, FP64)),
    *map(integer_library, ("int32", "int64")),
]
