"""Keeping NumPy's and SciPy's linear algebra on one thread, while our own threads fill the cores.

BLAS would start a thread for each core in every call, and those spin while they wait for each
other. A Gaussian process's folds then take nearly twice as long.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, and only a loaded one can be limited.
from threadpoolctl import threadpool_limits

# The limit holds for the whole process, so the last block to end lifts it.
_lock, _limit, _open_blocks = Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    global _open_blocks
    with _lock:
        if not _open_blocks:
            _limit.enter_context(threadpool_limits(1, "blas"))
        _open_blocks += 1
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            if not _open_blocks:
                _limit.close()
