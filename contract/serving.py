"""The life of a worker process: it answers one job after another, and shows that it is alive in between."""

import multiprocessing
import os
import signal
import tempfile
import threading
from multiprocessing.connection import Connection
from typing import Any

from tf_contract.errors import UsageError
from tf_contract.interlock import Interlock
from tf_contract.settings import Settings


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.killpg(0, signal.SIGKILL)


def serve(connection: Connection, settings: Settings, gpu: int, log: str, locks: str, rehearsing: bool) -> None:
    os.setsid()  # so that one signal ends whatever the kernel started, too
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with tempfile.TemporaryFile() as printed, open(log, "ab") as errors:
        os.dup2(printed.fileno(), 1)
        os.dup2(errors.fileno(), 2)
    if rehearsing:  # a launcher must not hand this worker's host addresses to a real GPU
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # Only now, so that a failure to import is in the log like any other cause of death.
    import triton

    from tf_contract.worker import Worker

    def still_alive(**_: Any) -> None:
        interlock.release()
        connection.send(None)

    def skips_launch(*, fn: Any, key: object, **_: Any) -> bool:
        """What another worker is compiling comes sooner from Triton's cache than from compiling it again."""
        compilation = f"{fn.jit_function.cache_key}{key}{triton.runtime.driver.active.get_current_target()}"
        if interlock.claim(compilation):
            return False
        if not rehearsing:
            interlock.wait_for(compilation)
            still_alive()
        return rehearsing

    interlock = Interlock(locks)
    worker = Worker(settings, gpu, still_alive)
    triton.knobs.runtime.jit_cache_hook = skips_launch
    # However many configurations a case compiles, only the time since the last one counts toward a hang.
    triton.knobs.runtime.jit_post_compile_hook = still_alive
    while True:
        method, arguments = connection.recv()
        try:
            answer = getattr(worker, method)(*arguments)
        except UsageError as error:
            answer = error
        interlock.release()  # a compilation that failed still holds its claim
        connection.send((answer, worker.spoiled))
