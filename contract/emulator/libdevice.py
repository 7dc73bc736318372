"""CUDA's libdevice functions, computed in float64 and rounded, which is within each one's documented error."""

import re
from collections.abc import Callable

import numpy as np
import torch

from tf_contract.emulator import floats
from tf_contract.emulator.findings import Unsupported
from tf_contract.formats import Array, bits_of

Function = Callable[..., Array]


def _from_torch(function: Callable[[torch.Tensor], torch.Tensor]) -> Function:
    return lambda x: function(torch.from_numpy(np.array(x))).numpy()


def _round_half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


_SAME_NAME = "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh sqrt cbrt hypot"
_IN_FLOAT64: dict[str, Function] = {
    **{name: getattr(np, name) for name in f"{_SAME_NAME} floor ceil trunc rint fabs fmod copysign ldexp".split()},
    **{name: getattr(np, f"arc{name[1:]}") for name in ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh")},
    **{name: _from_torch(getattr(torch.special, name)) for name in ("erf", "erfc", "erfcx", "erfinv")},
    "lgamma": _from_torch(torch.lgamma),
    "normcdf": _from_torch(torch.special.ndtr),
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
    "fdivide": np.divide,
    "fdiv_rn": np.divide,
    "fadd_rn": np.add,
    "fsub_rn": np.subtract,
    "fmul_rn": np.multiply,
    "frcp_rn": np.reciprocal,
    "fsqrt_rn": np.sqrt,
    "frsqrt_rn": lambda x: 1 / np.sqrt(x),
    "float2int_rn": np.rint,
    "float2int_rz": np.trunc,
    "float2int_rd": np.floor,
    "float2int_ru": np.ceil,
}
_AS_THEY_ARE: dict[str, Function] = {
    "fma": floats.fma,
    "fmaf_rn": floats.fma,
    "fmax": floats.extremum(np.fmax),
    "fmin": floats.extremum(np.fmin),
    "nextafter": np.nextafter,
    "isnan": np.isnan,
    "isinf": np.isinf,
    "finite": np.isfinite,
    "isfinite": np.isfinite,
    "signbit": np.signbit,
    "ilogb": floats.ilogb,
    "abs": np.abs,
    "llabs": np.abs,
    "popc": lambda x: np.bitwise_count(bits_of(x)),
    "clz": lambda x: 32 - np.frexp(bits_of(x).astype(np.float64))[1],
    "ffs": lambda x: np.frexp(bits_of(x & -x).astype(np.float64))[1],
    "float_as_int": lambda x: x.view(np.int32),
    "float_as_uint": lambda x: x.view(np.int32),
    "int_as_float": lambda x: x.view(np.float32),
    "uint_as_float": lambda x: x.view(np.float32),
}


def libdevice_function(symbol: str, dtype: floats.DType | None, source: str = "") -> Function:
    """The function for a symbol such as `__nv_fast_expf`. Its result has `dtype`, or else its argument's."""
    name = re.sub(r"^__nv_(fast_)?", "", symbol)
    if name not in _IN_FLOAT64 and name not in _AS_THEY_ARE:
        name = re.sub(r"[fd]$", "", name)  # the suffix gives the precision
    if name in _AS_THEY_ARE:
        return lambda *arguments: _AS_THEY_ARE[name](*arguments).astype(dtype, copy=False)
    if name not in _IN_FLOAT64:
        raise Unsupported(f"the emulator cannot run the library function {symbol}", source)

    def compute(*arguments: Array) -> Array:
        # Triton links libdevice in the mode that flushes fp32 subnormals.
        exact = _IN_FLOAT64[name](
            *(floats.flushed(x).astype(np.float64) if x.dtype.kind == "f" else x for x in arguments)
        )
        result = arguments[0].dtype if dtype is None else dtype
        if result.kind == "f":
            return floats.flushed(exact.astype(result))
        return floats.to_integer(exact.astype(arguments[0].dtype), result, signed=True)

    return compute
