"""CUDA's libdevice functions, computed in float64 and rounded, which is within each one's documented error."""

import re
from collections.abc import Callable

import numpy as np
import torch

from tf_contract.emulator import floats
from tf_contract.emulator.findings import Unsupported
from tf_contract.formats import Array, bits_of, exponent, fp32

Function = Callable[..., Array]


_erfc = floats.by_torch(torch.special.erfc)


def _extended(x: Array) -> Array:
    return x.astype(np.longdouble)


def _round_half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _normcdf(x: Array) -> Array:
    rough = -x * 0.5**0.5
    # In the tail, erfc magnifies the rounding of its argument.
    correction = np.exp(np.square(_extended(rough)) - np.square(_extended(x)) / 2)
    return _erfc(rough) / 2 * np.where((x < -1) & (x > -40), correction, 1)


def _erfcx(x: Array) -> Array:
    return np.where(x < 25, np.exp(np.square(_extended(x))) * _erfc(x), floats.by_torch(torch.special.erfcx)(x))


def _nextafter(a: Array, b: Array) -> Array:
    a, b = floats.flushed(a), floats.flushed(b)
    steps_over_subnormals = (a == 0) & (np.abs(b) > 0) & (a.dtype == floats.F32)
    return np.where(steps_over_subnormals, np.copysign(fp32.least_normal, b), np.nextafter(a, b))


def _ilogb(x: Array) -> Array:
    x = floats.flushed(x)
    finite = np.where(np.isinf(x), 2**31 - 1, exponent(x))
    return np.where((x == 0) | np.isnan(x), -(2**31), finite)


def high_half_of_product(a: Array, b: Array) -> Array:
    wide = f"{a.dtype.kind}8" if a.dtype.itemsize < 8 else object
    return (a.astype(wide) * b.astype(wide) >> 8 * a.dtype.itemsize).astype(a.dtype)


def _each_bit(x: Array) -> Array:
    """Along a new last axis, the lowest first."""
    return np.unpackbits(x[..., None].view(np.uint8), axis=-1, bitorder="little")


def _reverse_bits(x: Array) -> Array:
    return np.packbits(_each_bit(x)[..., ::-1], axis=-1, bitorder="little").view(x.dtype)[..., 0]


def _fast_divide(a: Array, b: Array) -> Array:
    return a * np.where(np.abs(b) > 2.0**126, 0 / b, 1 / b)


_SAME_NAME = "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh sqrt hypot"
_ROUNDED_TO_NEAREST: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
}
_IN_FLOAT64: dict[str, Function] = {
    **{name: getattr(np, name) for name in f"{_SAME_NAME} floor ceil trunc rint fabs fmod copysign ldexp".split()},
    **{name: getattr(np, f"arc{name[1:]}") for name in ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh")},
    **{name: floats.by_torch(getattr(torch.special, name)) for name in ("erf", "erfc", "erfinv")},
    "erfcx": _erfcx,
    "lgamma": floats.by_torch(torch.lgamma),
    "normcdf": _normcdf,
    "normcdfinv": floats.by_torch(torch.special.ndtri),
    "cbrt": lambda x: np.cbrt(_extended(x)),
    "rcbrt": lambda x: 1 / np.cbrt(_extended(x)),
    "logb": lambda x: np.where(np.isfinite(x) & (x != 0), exponent(x), np.log(np.abs(x))),
    "fdim": lambda a, b: np.where(a <= b, 0.0, a - b),
    "exp10": lambda x: 10.0**x,
    "pow": np.power,
    "powi": np.power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "nearbyint": np.rint,
    "llrint": np.rint,
    "round": _round_half_away,
    "llround": _round_half_away,
    "saturate": lambda x: np.fmin(np.fmax(x, 0.0), 1.0),
    "scalbn": np.ldexp,
    "fdivide": _fast_divide,
    **{f"{width}{name}_rn": function for name, function in _ROUNDED_TO_NEAREST.items() for width in "fd"},
    "frsqrt_rn": lambda x: 1 / np.sqrt(x),
    "float2int_rn": np.rint,
    "float2int_rz": np.trunc,
    "float2int_rd": np.floor,
    "float2int_ru": np.ceil,
}
_AS_THEY_ARE: dict[str, Function] = {
    **dict.fromkeys(("fma", "fma_rn", "fmaf_rn"), lambda *x: floats.flushed(floats.fma(*map(floats.flushed, x)))),
    "fmax": floats.extremum(np.fmax),
    "fmin": floats.extremum(np.fmin),
    "nextafter": _nextafter,
    "isnan": np.isnan,
    "isinf": np.isinf,
    "finite": np.isfinite,
    "isfinite": np.isfinite,
    "signbit": np.signbit,
    "ilogb": _ilogb,
    "abs": np.abs,
    "popc": lambda x: np.bitwise_count(bits_of(x)),
    "clz": lambda x: np.where(x == 0, 8 * x.dtype.itemsize, _each_bit(x)[..., ::-1].argmax(axis=-1)),
    "ffs": lambda x: np.where(x == 0, 0, _each_bit(x).argmax(axis=-1) + 1),
    "brev": _reverse_bits,
    "llabs": np.abs,
    **dict.fromkeys(("mulhi", "mul64hi"), high_half_of_product),
    **dict.fromkeys(("umulhi", "umul64hi"), lambda a, b: high_half_of_product(bits_of(a), bits_of(b))),
    "float_as_int": lambda x: x.view(np.int32),
    "float_as_uint": lambda x: x.view(np.int32),
    "int_as_float": lambda x: x.view(np.float32),
    "uint_as_float": lambda x: x.view(np.float32),
}

# Triton asks libdevice to flush fp32 subnormals, but only some of its instructions then do. This is what comes of it.
_KEEP_SUBNORMAL_ARGUMENTS = {"log", "log2", "log10", "pow", "erfinv", "copysign", "fdim"}
_KEEP_SUBNORMAL_RESULTS = {"exp", "exp10", "erfinv", "copysign", "fdim", "ldexp", "scalbn"}
_OF_A_SUBNORMAL: dict[str, Callable[[Array], Array | float]] = {
    **dict.fromkeys(("cbrt", "rcbrt"), lambda x: np.nan),
    **dict.fromkeys(("expm1", "log1p"), lambda x: 0.0),
    **dict.fromkeys(("ldexp", "scalbn"), lambda x: x + x),
    "logb": lambda x: -150.0,
}


def libdevice_function(symbol: str, dtype: floats.DType | None, source: str = "") -> Function:
    """The function for a symbol such as `__nv_fast_expf`. Its result has `dtype`, or else its argument's."""
    name = re.sub(r"^__nv_(fast_)?", "", symbol)
    if name not in _IN_FLOAT64 and name not in _AS_THEY_ARE:
        name = re.sub(r"(f|d|ll)$", "", name)  # the suffix gives the precision
    if name in _AS_THEY_ARE:
        return lambda *arguments: _AS_THEY_ARE[name](*arguments).astype(dtype, copy=False)
    if name not in _IN_FLOAT64:
        raise Unsupported(f"the emulator cannot run the library function {symbol}", source)

    on_entry, on_exit = (
        np.asarray if name in keeping and "_fast_" not in symbol else floats.flushed
        for keeping in (_KEEP_SUBNORMAL_ARGUMENTS, _KEEP_SUBNORMAL_RESULTS)
    )

    def compute(*arguments: Array) -> Array:
        first = arguments[0]
        exact = _IN_FLOAT64[name](*(on_entry(x).astype(np.float64) if x.dtype.kind == "f" else x for x in arguments))
        if name in _OF_A_SUBNORMAL:
            exact = np.where((first != 0) & (floats.flushed(first) == 0), _OF_A_SUBNORMAL[name](first), exact)
        result = first.dtype if dtype is None else dtype
        if result.kind == "f":
            return on_exit(exact.astype(result))
        return floats.to_integer(exact.astype(first.dtype), result, signed=True)

    return compute
