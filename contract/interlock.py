"""Locks that the workers of a pool share. Each is one byte of a file, so a worker's death frees it."""

import fcntl
import os
import zlib


class Interlock:
    """A worker holds at most one lock, and none while it waits, so no two can wait for each other."""

    def __init__(self, file: str) -> None:
        self._file = os.open(file, os.O_RDWR)

    def _lock(self, how: int, work: str | None = None) -> bool:
        span = () if work is None else (1, zlib.crc32(work.encode()))
        try:
            fcntl.lockf(self._file, how, *span)
        except OSError:  # it is taken, or the file system has no locks, which costs only time
            return False
        return True

    def release(self) -> None:
        self._lock(fcntl.LOCK_UN)

    def claim(self, work: str) -> bool:
        """Take `work` until `release`, unless another worker is at it."""
        self.release()
        return self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB, work)

    def wait_for(self, work: str) -> None:
        self._lock(fcntl.LOCK_SH, work)
        self.release()
