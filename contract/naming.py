"""Finding kernels by what a user calls them."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from tf_contract.errors import unknown


def kernels_matching(pattern: str, families: Mapping[str, Iterable[str]]) -> list[str]:
    """The kernels whose name, or one of whose families, matches a lower-case glob. There must be one."""
    names = {kernel: [each.lower() for each in (kernel, *families[kernel])] for kernel in families}
    matching = [kernel for kernel in names if any(fnmatchcase(each, pattern) for each in names[kernel])]
    if not matching:
        raise unknown("kernel or family", pattern, [each for group in names.values() for each in group])
    return matching


def kernel_of_impl(impl: str) -> str:
    """The lower-case KERNEL of `--impl KERNEL=TARGET`."""
    return impl.partition("=")[0].strip().lower()
