"""Worker processes whose death, hang or greed is one result, after which a fresh worker carries on."""

import multiprocessing
import multiprocessing.forkserver
import os
import queue
import signal
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from typing import Any, TypeVar

import psutil

from tf_contract.errors import Broken, UsageError, broken
from tf_contract.reports.record import Kind
from tf_contract.serving import serve
from tf_contract.settings import Settings

Item = TypeVar("Item")
Result = TypeVar("Result")
POLL_SECONDS = 0.05
LOADING_SECONDS = 600.0  # an import may compile a C++ extension
_CONTEXT = multiprocessing.get_context("forkserver")


class Stopped(Exception):
    """The pool was closed while a job was waiting."""


def start_fork_server() -> None:
    """Begin importing torch in the background, so that planning and importing overlap."""
    _CONTEXT.set_forkserver_preload(["tf_contract.preload"])
    multiprocessing.forkserver.ensure_running()


class Lane:
    """One worker at a time, replaced whenever it is lost."""

    def __init__(self, pool: "Pool", gpu: int) -> None:
        self.pool, self.gpu = pool, gpu
        self.loaded: set[str] = set()
        self._process: Any = None

    def _start(self) -> None:
        self._log = tempfile.NamedTemporaryFile(prefix="tf-contract-")  # noqa: SIM115
        self._connection, theirs = _CONTEXT.Pipe()
        pool = self.pool
        arguments = (theirs, pool.settings, self.gpu, self._log.name, pool.locks, pool.rehearsing)
        process = _CONTEXT.Process(target=serve, args=arguments)
        process.start()
        self._process = process
        theirs.close()

    def ask(self, method: str, *arguments: Any, timeout: float = LOADING_SECONDS) -> Any:
        """Call a method of `Worker`. Raises `Broken` if the worker dies, hangs or takes too much memory."""
        if self.pool.closed:
            raise Stopped
        if self._process is None:
            self._start()
        try:
            self._connection.send((method, arguments))
            while (message := self._receive(timeout)) is None:
                pass
            answer, spoiled = message
        except (EOFError, ConnectionError):
            raise self._death() from None
        except BaseException:
            self.stop()
            raise
        if spoiled:
            self.stop()
        if isinstance(answer, UsageError):
            raise answer
        return answer

    def _receive(self, timeout: float) -> Any:
        deadline = time.monotonic() + timeout
        while not self._connection.poll(POLL_SECONDS):
            if self.pool.closed:
                raise Stopped
            if time.monotonic() > deadline:
                raise broken("timed out", "a kernel finishes", f"no result after {timeout:g} s (see --timeout)")
            with suppress(psutil.NoSuchProcess):
                if (used := psutil.Process(self._process.pid).memory_info().rss) > self.pool.most_memory:
                    detail = f"the worker was stopped at {used / 2**30:.1f} GB"
                    raise broken("misbehaved", "a kernel needs memory in proportion to its job", detail)
        return self._connection.recv()

    def _death(self) -> Broken:
        self._process.join(5)
        code = self._process.exitcode or 0
        self._log.seek(max(os.fstat(self._log.fileno()).st_size - 400, 0))
        last_words = self._log.read().decode(errors="replace").strip()
        self.stop()
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        kind: Kind = "bad access" if -code in (signal.SIGSEGV, signal.SIGBUS) else "crashed"
        return broken(
            kind, "a kernel does not end the process", f"the worker {how}" + f": {last_words}" * bool(last_words)
        )

    def stop(self) -> None:
        process, self._process = self._process, None
        self.loaded.clear()
        if process is not None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.join()
            self._connection.close()
            self._log.close()


class Pool:
    def __init__(
        self, settings: Settings, jobs: int = 1, gpus: int = 1, *, rehearsing_for: "Pool | None" = None
    ) -> None:
        start_fork_server()
        self.settings, self.jobs, self.closed = settings, jobs, False
        self.most_memory = max(psutil.virtual_memory().total // (2 * jobs), 2**32)
        self.rehearsing = rehearsing_for is not None
        self._own_locks = tempfile.NamedTemporaryFile(prefix="tf-contract-")  # noqa: SIM115
        self.locks: str = rehearsing_for.locks if rehearsing_for else self._own_locks.name
        self._lanes = [Lane(self, index % gpus) for index in range(jobs)]
        self._idle: queue.SimpleQueue[Lane] = queue.SimpleQueue()
        for lane in self._lanes:
            self._idle.put(lane)
        self._threads = ThreadPoolExecutor(jobs)

    def map(self, job: Callable[[Lane, Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Result]]:
        """Queue a job for each item at once. Gives each item with its result, as they finish."""

        def on_a_lane(item: Item) -> tuple[Item, Result]:
            lane = self._idle.get()
            try:
                return item, job(lane, item)
            finally:
                self._idle.put(lane)

        futures = [self._threads.submit(on_a_lane, item) for item in items]
        return (future.result() for future in as_completed(futures))

    def ask(self, method: str, *arguments: Any) -> Any:
        return next(self.map(lambda lane, _: lane.ask(method, *arguments), [None]))[1]

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        self.closed = True
        self._threads.shutdown(cancel_futures=True)
        with ThreadPoolExecutor(len(self._lanes)) as stoppers:  # a GPU worker takes a while to die
            stoppers.map(Lane.stop, self._lanes)
        self._own_locks.close()
