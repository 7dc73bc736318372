"""Operands that strain a product. On most, every summation order gives the same answer, so no error is allowed."""

import numpy as np

import tf_contract as tc
from tf_contract import Array


def one_hot(draw: tc.Draw, rows: int, depth: int, values: Array | float = 1.0) -> Array:
    result = np.zeros((rows, depth))
    result[np.arange(rows), draw.places(depth, rows)] = values
    return result


def cancelling(draw: tc.Draw, M: int, N: int, K: int, large: float) -> tuple[Array, Array]:
    """The sum climbs through the first half of K and falls back through the second, leaving only its smallest terms.

    An accumulator that is too narrow at the top of the climb loses them.
    """
    half = K // 2
    climb = draw.choice([large, large, large, large / 2, 0.0], N, half)
    b = np.concatenate([climb, np.zeros((N, K % 2)), -climb], axis=1)
    return np.ones((M, K)) * draw.signs(M, 1), np.where(b == 0, draw.signs(N, K), b)


def summing_to_midpoints(draw: tc.Draw, M: int, N: int, K: int) -> tuple[Array, Array]:
    """Sums that are odd numbers from 256 to 512, halfway between two bf16 values."""
    b = np.zeros((N, K))
    b[:, 0], b[:, -1] = draw.choice([256, 320, 448], N), draw.choice([1, 3, 5, 7, 9, 11], N)
    return np.ones((M, K)) * draw.signs(M, 1), b


def sensitive_to_order(draw: tc.Draw, M: int, N: int, K: int) -> tuple[Array, Array]:
    """In each sum two huge terms cancel, and round off whatever is added between them.

    Any order is right, but two orders differ by far more than a bf16's last place.
    """
    a, b = draw.normal(M, K) / 8, draw.normal(N, K) / 8
    columns = np.arange(16) * (K // 16)
    a[:, columns], b[:, columns] = 448.0, 0.0
    up = draw.integers(0, 15, N)
    b[np.arange(N), columns[up]], b[np.arange(N), columns[(up + draw.integers(1, 15, N)) % 16]] = 448.0, -448.0
    return a, b


def far_from_one(draw: tc.Draw, *shape: int) -> Array:
    """Powers of two beyond fp16's range, of which a product of three is still a normal fp32."""
    return np.ldexp(1.0, draw.choice([-30, -18, 0, 18, 30], *shape))
