"""What every launcher does before it launches: check its arguments and size its grid."""

import torch

FP8 = torch.float8_e4m3fn


def check(
    name: str,
    tensor: torch.Tensor,
    shape: tuple[int | str, ...],
    *dtypes: torch.dtype,
    device: torch.device | None = None,
) -> None:
    """Refuse `tensor` unless it has `shape`, where a string stands for any length, and one of `dtypes`."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.dtype not in dtypes:
        raise TypeError(f"{name} must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")
    actual = tensor.shape
    if actual != shape and (
        len(actual) != len(shape)
        or any(want != got and not isinstance(want, str) for want, got in zip(shape, actual, strict=True))
    ):
        raise ValueError(f"{name} must have shape [{', '.join(map(str, shape))}], not {list(actual)}")
    if not tensor.is_cuda:
        raise ValueError(
            f"{name} is on {tensor.device}: move it to a GPU, or call inside `with tf_contract.emulate():`"
        )
    if device is not None and tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, but the other arguments are on {device}")


# Triton's own `cdiv` and `next_power_of_2` cost microseconds a call on the host.
def tiles(length: int, tile: int) -> int:
    return -(-length // tile)


def block_for(length: int, least: int, most: int) -> int:
    """The least power of two that holds `length`, kept within `least` and `most`."""
    return min(max(1 << (length - 1).bit_length(), least), most)
