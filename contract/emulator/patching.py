"""Changing another library for a while."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def replaced(namespace: dict[str, Any], /, **entries: Any) -> Iterator[None]:
    real = {name: namespace[name] for name in entries if name in namespace}
    namespace.update(entries)
    try:
        yield
    finally:
        for name in entries.keys() - real.keys():
            namespace.pop(name, None)
        namespace.update(real)
