"""How a 4-bit correction is stored: two's complement nibbles, the even column low, with a step for each 128 columns."""

import numpy as np

from tf_contract import Array

GROUP = 128


def unpack(residual: Array) -> Array:
    nibbles = np.stack([residual % 16, residual // 16], axis=-1).reshape(len(residual), 2 * residual.shape[1])
    return np.where(nibbles < 8, nibbles, nibbles - 16)


def pack(steps: Array) -> Array:
    nibbles = steps.astype(np.int64) % 16
    return (nibbles[:, ::2] + 16 * nibbles[:, 1::2]).astype(np.uint8)


def by_column(of_each_group: Array) -> Array:
    return np.repeat(of_each_group, GROUP, axis=1)


def group_amax(values: Array) -> Array:
    return np.abs(values).reshape(len(values), values.shape[1] // GROUP, GROUP).max(axis=2)
