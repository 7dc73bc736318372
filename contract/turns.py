"""Sharing one GPU's memory among the cases that take gigabytes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

PLACE_BYTES = 12 * 2**30  # holds a tensor of 2^31 fp32 elements, and what it takes to check it
ROOM_FOR_LIGHT_CASES = 2**34


class Turns:
    """A case takes one place, or all of them. Turns go in order, so one that wants all is not overtaken for ever."""

    def __init__(self, free_bytes: int) -> None:
        self.places = max((free_bytes - ROOM_FOR_LIGHT_CASES) // PLACE_BYTES, 1)
        self._free = threading.Semaphore(self.places)
        self._next = threading.Lock()

    @contextmanager
    def taking(self, places: int) -> Iterator[None]:
        with self._next:
            for _ in range(places):
                self._free.acquire()
        try:
            yield
        finally:
            self._free.release(places)
