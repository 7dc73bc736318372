"""Imported once by the fork server, so that each worker starts with torch and Triton ready. It must not touch CUDA."""

import atexit
import gc
import os
import signal
from concurrent.futures import ThreadPoolExecutor

signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
# Workers are the parallelism; threads within them would only compete.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

gc.disable()  # imports make much that lives, and little garbage

from triton.runtime.cache import triton_key  # noqa: E402

with ThreadPoolExecutor(1) as meanwhile:
    meanwhile.submit(triton_key)  # hashes all of Triton, which each worker would otherwise do again
    import torch  # noqa: F401

import tf_contract.worker  # noqa: E402, F401

gc.freeze()
gc.enable()
atexit.register(os._exit, 0)  # tearing torch down takes a second, and the frozen objects would be reported as leaks
