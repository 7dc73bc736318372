"""What every probe shares: inputs that any machine can rebuild, and the form in which outputs are kept."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import torch

from tf_contract.formats import bits_of, is_float

DIGESTS = Path(__file__).with_name("h100_exact.json")
VALUES = Path(__file__).with_name("h100_approximate.npz")
FLOATS = ("float8_e4m3fn", "float8_e5m2", "bfloat16", "float16", "float32", "float64")
E4M3, E5M2, BF16, FP16, FP32, FP64 = FLOATS
INTEGERS = tuple(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))


@dataclass(frozen=True)
class Probe:
    name: str
    run: Callable[[], dict]  # gives named arrays, from a real GPU or from the emulator
    allowed_error: Callable | None = None  # of an array, by its name and the true values; none means bit for bit


def random_bits(seed, *shape):
    return np.frombuffer(hashlib.shake_128(seed.encode()).digest(8 * int(np.prod(shape))), "<u8").reshape(shape)


def from_bits(bits, dtype):
    return bits.astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


def random_floats(seed, dtype, least, most, *shape):
    """Random signs and fractions, with exponents from `least` to `most`. Below the normal range, bits fall off."""
    info, bits = ml_dtypes.finfo(dtype), random_bits(seed, 2, *shape)
    biased = (bits[0] % (most - least + 1)).astype(np.int64) + least - info.minexp
    significand = (bits[1] >> 64 - info.nmant | 1 << info.nmant).astype(np.int64) >> np.maximum(-biased, 0)
    magnitude = (np.maximum(biased, 0) << info.nmant) + significand
    magnitude = np.minimum(magnitude, int(bits_of(np.array(info.max, dtype)))).astype(np.uint64)
    return from_bits(magnitude | (bits[1] & 1) << info.bits - 1, dtype)


def edge_floats(dtype):
    """32 values. The first 16 are the ones most worth combining."""
    info = ml_dtypes.finfo(dtype)
    least, normal, largest, step = map(float, (info.smallest_subnormal, info.smallest_normal, info.max, info.eps))
    sizes = [0, least, normal, 1, 1 + step, largest, np.inf, np.nan]
    sizes += [normal - least, step / 2, 0.5, 1.5, 2.5, 3, 1 / step, largest / 2]
    return np.array([sign * size for size in sizes for sign in (1.0, -1.0)]).astype(dtype)


def every_combination(values, count):
    return [grid.ravel() for grid in np.meshgrid(*[values] * count, indexing="ij")]


def to_gpu(array):
    dtype = getattr(torch, array.dtype.name)
    return torch.from_numpy(np.array(array, order="C").view(np.uint8)).cuda().view(dtype)


def from_gpu(tensor):
    return tensor.contiguous().view(torch.uint8).cpu().numpy().view(str(tensor.dtype).removeprefix("torch."))


def digest(array):
    """Of the bits, with every NaN made the same."""
    bits = bits_of(array)
    if is_float(array):
        with np.errstate(invalid="ignore"):
            bits = np.where(np.isnan(array), ~bits.dtype.type(0), bits)
    return hashlib.sha256(bits.tobytes()).hexdigest()[:12]
