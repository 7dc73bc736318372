"""Operations that work on each element alone. Each entry turns an operation into a function of arrays."""

import operator
import re
from collections.abc import Callable, Iterable

import numpy as np
import torch

from tf_contract.emulator import floats
from tf_contract.emulator.findings import Unsupported
from tf_contract.emulator.floats import extremum, flushed, rounding_once, widen
from tf_contract.emulator.ir import Op
from tf_contract.emulator.libdevice import high_half_of_product, libdevice_function
from tf_contract.emulator.values import Pointer
from tf_contract.formats import Array, bits_of, is_float

Function = Callable[..., Array]
_RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def _signed(values: Array) -> Array:
    return -values.view(np.int8) if values.dtype == np.bool_ else values


def unsigned(function: Function) -> Function:
    """The IR's integers carry no sign: they are held as signed, and the operation says how to read them."""
    return lambda first, *others: function(bits_of(first), *map(bits_of, others)).view(first.dtype)


def _wrapping(function: Function, on_booleans: Function) -> Function:
    return lambda a, b: on_booleans(a, b) if a.dtype == np.bool_ else function(a, b)


def _dividing(function: Function) -> Function:
    """A zero divisor is undefined. The GPU then sets every bit, where NumPy's zero would be a harmless index."""
    return lambda a, b: function(a, b) if b.all() else np.where(b == 0, ~b, function(a, b))


def _shifting(function: Function) -> Function:
    """The GPU reads only the low 32 bits of the distance."""
    return lambda a, b: function(a, b & 0xFFFFFFFF if b.dtype.itemsize == 8 else b)


def _sign_bit(values: Array) -> Array:
    return np.array(1 << (8 * values.dtype.itemsize - 1), f"u{values.dtype.itemsize}")


def _approximate(function: Function) -> Function:
    return rounding_once(lambda x: flushed(function(flushed(x))))


FUNCTIONS: dict[str, Function] = {
    "arith.addi": _wrapping(np.add, np.bitwise_xor),
    "arith.subi": _wrapping(np.subtract, np.bitwise_xor),
    "arith.muli": np.multiply,
    "arith.divsi": _dividing(lambda a, b: (a - np.fmod(a, b)) // b),
    "arith.ceildivsi": lambda a, b: -(-a // b),
    "arith.floordivsi": np.floor_divide,
    "arith.divui": _dividing(unsigned(np.floor_divide)),
    "arith.remsi": np.fmod,
    "arith.remui": unsigned(np.remainder),
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.shli": _shifting(unsigned(np.left_shift)),
    "arith.shrsi": _shifting(np.right_shift),
    "arith.shrui": _shifting(unsigned(np.right_shift)),
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.maxui": unsigned(np.maximum),
    "arith.minui": unsigned(np.minimum),
    "math.absi": np.abs,
    "tt.mulhiui": unsigned(high_half_of_product),
    "arith.addf": rounding_once(np.add),
    "arith.subf": rounding_once(np.subtract),
    "arith.mulf": rounding_once(np.multiply),
    "arith.divf": rounding_once(floats.divide),
    "arith.remf": rounding_once(floats.remainder),
    "arith.negf": lambda x: (bits_of(x) ^ _sign_bit(x)).view(x.dtype),
    "arith.maxnumf": extremum(np.fmax),
    "arith.minnumf": extremum(np.fmin),
    "arith.maximumf": extremum(np.maximum),
    "arith.minimumf": extremum(np.minimum),
    "math.absf": lambda x: (bits_of(x) & ~_sign_bit(x)).view(x.dtype),
    "math.fma": floats.fma,
    "math.floor": rounding_once(lambda x: np.floor(flushed(x))),
    "math.ceil": rounding_once(lambda x: np.ceil(flushed(x))),
    "math.exp": rounding_once(floats.exp),
    "math.exp2": _approximate(floats.exp2),
    "math.sqrt": _approximate(np.sqrt),
    "math.rsqrt": _approximate(lambda x: 1 / np.sqrt(x)),
    "math.log": rounding_once(floats.by_torch(torch.log)),
    "math.log2": rounding_once(floats.by_torch(torch.log2)),
    "math.sin": rounding_once(lambda x: np.sin(flushed(x))),
    "math.cos": rounding_once(np.cos),
    "math.erf": rounding_once(libdevice_function("__nv_erf", None)),
    "tt.precise_sqrt": np.sqrt,
    "tt.precise_divf": np.divide,
    "tt.ptr_to_int": Pointer.addresses,
}


def _constant(op: Op) -> Function:
    literal = re.sub(r"\{[^{}]*\} |dense<|>", "", op.text.rpartition(" : ")[0] or op.text).strip()
    shape, dtype, _ = op.types[-1] if op.types else ((), np.dtype(bool), False)
    if op.name == "ub.poison":
        literal = "0"
    if literal.startswith(("[", '"')):
        raise Unsupported("the emulator cannot run a constant tensor of differing values", op.source)
    if literal.startswith("0x"):
        value = np.array(int(literal, 16), f"u{dtype.itemsize}").view(dtype)
    elif is_float(np.empty(0, dtype)):
        value = np.array(float(literal)).astype(dtype)
    else:
        value = np.array(int({"true": "1", "false": "0"}.get(literal, literal))).astype(dtype)
    value = value.reshape((1,) * (len(shape) + 1))
    if op.types and op.types[-1].is_pointer:
        return lambda: Pointer(None, dtype, np.zeros(value.shape, np.int64))  # type: ignore[return-value]
    return lambda: value


def _compare_integers(op: Op) -> Function:
    relation = _RELATIONS[op.keyword[-2:]]
    read = {"u": bits_of, "s": _signed}.get(op.keyword[0])
    return relation if read is None else lambda a, b: relation(read(a), read(b))


def _compare_floats(op: Op) -> Function:
    if op.keyword in ("oeq", "olt", "ole", "ogt", "oge", "une"):
        return lambda a, b: _RELATIONS[op.keyword[1:]](widen(a), widen(b))

    def compare(a: Array, b: Array) -> Array:
        a, b = widen(a), widen(b)
        unordered = np.isnan(a) | np.isnan(b)
        holds = _RELATIONS[op.keyword[1:]](a, b) if op.keyword[1:] in _RELATIONS else op.keyword == "ord"
        return np.where(unordered, op.keyword[0] == "u", holds)

    return compare


def _convert_float(op: Op) -> Function:
    dtype = op.types[-1].dtype
    rounding = floats.narrow_toward_zero if op.attribute("rounding") == "rtz" else floats.convert
    return lambda x: rounding(x, dtype)


def _bitcast(op: Op) -> Callable[..., Array | Pointer]:
    _, dtype, is_pointer = op.types[-1]

    def repoint(pointer: Pointer) -> Pointer:
        if pointer.region is None or pointer.dtype.itemsize == dtype.itemsize:
            return Pointer(pointer.region, dtype, pointer.base, pointer.lanes)
        offsets, misaligned = np.divmod(pointer.offsets() * np.int64(pointer.dtype.itemsize), dtype.itemsize)
        if misaligned.any():  # reported if it is ever used
            return repoint(pointer.anywhere())
        return Pointer(pointer.region, dtype, offsets).at(offsets)

    return repoint if is_pointer else lambda x: x.view(dtype)


def _clamp(op: Op) -> Function:
    keeps_nan = op.attribute("propagateNan") == "all"
    lower, upper = (FUNCTIONS[f"arith.{end}{'imumf' if keeps_nan else 'numf'}"] for end in ("max", "min"))
    if not op.attribute("mirrored"):
        return lambda x, low, high: upper(lower(x, low), high)
    least = np.minimum if keeps_nan else np.fmin

    def by_magnitude(x: Array, _: Array, limit: Array) -> Array:
        # A NaN counts as positive, as those that the GPU's arithmetic makes are.
        signs = (bits_of(x) * (x == x) ^ bits_of(limit)) & _sign_bit(x)
        return (bits_of(least(np.abs(x), np.abs(limit))) | signs).view(x.dtype)

    return rounding_once(by_magnitude)


def mark_mirrored_clamps(ops: Iterable[Op]) -> None:
    """Where the IR shows a clamp to be from `-limit` to `limit`, Triton uses one instruction, `min.xorsign.abs`."""
    constants: dict[str, float] = {}
    negated: dict[str, str] = {}
    for op in ops:
        arguments = [name for region in op.regions for block in region for name in block.arguments]
        for name in op.results + arguments:  # regions reuse each other's names
            constants.pop(name, None)
            negated.pop(name, None)
        if op.name == "arith.constant" and op.types and op.types[-1].dtype.kind not in "biu":
            constants[op.results[0]] = float(_constant(op)().item())
        elif op.name == "arith.negf" or (op.name == "arith.subf" and constants.get(op.operands[0]) == 0):
            negated[op.results[0]] = op.operands[-1]
        elif op.name == "tt.clampf":
            _, low, high = op.operands
            if negated.get(low) == high or constants.get(low) == -constants.get(high, np.nan):
                op.text += " {mirrored = true}"


def _to(convert: Callable[[Array, floats.DType], Array]) -> Callable[[Op], Function]:
    return lambda op: lambda x: convert(x, op.types[-1].dtype)


FACTORIES: dict[str, Callable[[Op], Callable[..., Array | Pointer]]] = {
    "arith.constant": _constant,
    "ub.poison": _constant,
    "arith.cmpi": _compare_integers,
    "arith.cmpf": _compare_floats,
    "arith.extf": _convert_float,
    "arith.truncf": _convert_float,
    "tt.fp_to_fp": _convert_float,
    "arith.extsi": _to(lambda x, dtype: _signed(x).astype(dtype)),
    "arith.extui": _to(lambda x, dtype: bits_of(x).astype(dtype)),
    "arith.trunci": _to(lambda x, dtype: (x & 1 if dtype == np.bool_ else x).astype(dtype)),
    "arith.sitofp": _to(lambda x, dtype: floats.from_integer(_signed(x), dtype)),
    "arith.uitofp": _to(lambda x, dtype: floats.from_integer(bits_of(x), dtype)),
    "arith.fptosi": _to(lambda x, dtype: floats.to_integer(x, dtype, signed=True)),
    "arith.fptoui": _to(lambda x, dtype: floats.to_integer(x, dtype, signed=False)),
    "arith.bitcast": _bitcast,
    "tt.bitcast": _bitcast,
    "tt.int_to_ptr": lambda op: lambda x: Pointer(None, op.types[-1].dtype, x).at(x),
    "tt.addptr": lambda op: Pointer.plus,
    "tt.clampf": _clamp,
    "tt.extern_elementwise": lambda op: libdevice_function(op.attribute("symbol"), op.types[-1].dtype, op.source),
}
