"""Running whole jobs side by side, so that one's host work overlaps another's compiled work."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

import jax

from guidejax.runtime.hosts import processes

MOST_JOBS = 8  # Each has batches of its own, which fill further cores.

_abandoned: ContextVar[Event | None] = ContextVar("abandoned", default=None)


def cores() -> int:
    """How many this process may use."""
    return os.process_cpu_count() or 1


def side_by_side[Item, Answer](
    job: Callable[[Item], Answer], items: Sequence[Item]
) -> list[Answer]:
    """`job` for each item, on threads; or in turn, within a job or where hosts share batches."""
    workers = min(len(items), MOST_JOBS, cores() + (jax.default_backend() != "cpu"))
    if workers < 2 or _abandoned.get() or processes() > 1:
        return list(map(job, items))
    x64, abandoned = jax.enable_x64.value, Event()

    def run(item: Item) -> Answer:
        _abandoned.set(abandoned)
        with jax.enable_x64(x64):  # The setting is local to a thread.
            return job(item)

    with ThreadPoolExecutor(workers) as pool:
        try:
            return list(pool.map(run, items))
        except BaseException:
            abandoned.set()
            raise


@contextmanager
def meanwhile(job: Callable[[], object]) -> Iterator[None]:
    """Do a job that only saves time later, such as compiling, if a core is free during the block.

    Its errors are dropped, since the real work will meet them again.
    """
    if cores() < 2 or _abandoned.get():
        yield
        return
    with ThreadPoolExecutor(1) as pool:
        pool.submit(jax.enable_x64(jax.enable_x64.value)(job))
        yield


def stop_if_abandoned() -> None:
    """End a job whose caller has failed or was interrupted. A thread cannot be killed."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise CancelledError
