"""Sharing work among the processes of `jax.distributed`, which all run the same program."""

import atexit
import io
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax._src import distributed
from jax.experimental.multihost_utils import process_allgather

from guidejax.errors import InputError

Arrays = dict[str, np.ndarray]

_FAILED, _LEAVING = -1, -2  # In place of a size.
_WAIT_SHARE, _LONGEST_NAP = 0.1, 1.0  # A waiting process naps for this share of its wait, in s.
_alone = ContextVar("alone", default=False)


@contextmanager
def on_this_host() -> Iterator[None]:
    """Within this block nothing crosses hosts, so processes may make calls of their own."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def processes() -> int:
    """How many share this work. Collectives need one order, so only the main thread's is shared."""
    on_main = threading.current_thread() is threading.main_thread()
    return jax.process_count() if on_main and not _alone.get() else 1


def own_share(count: int) -> range:
    """This process's stretch of `count` items."""
    index, parts = jax.process_index(), jax.process_count()
    return range(count * index // parts, count * (index + 1) // parts)


def gather(work: Callable[[], Arrays], call: Any) -> list[Arrays]:
    """Do this process's `work`, and return every process's, in their order.

    The arrays, numbers and texts in the pytree `call` must be the same in all of them.
    """
    signature, buffer = _signature(call), io.BytesIO()
    try:
        with on_this_host():
            np.savez(buffer, allow_pickle=False, **work())
    except Exception:
        _announce(signature, _FAILED)  # Or the others would wait for ever.
        raise
    signatures, sizes = _announce(signature, buffer.tell())
    if (sizes == _FAILED).any():
        raise RuntimeError(f"Process {sizes.argmin()} failed. Its own output says why.")
    if (other := signatures != signatures[0]).any():
        raise InputError(
            f"Processes 0 and {other.argmax()} made different calls. Give every process the same "
            "data, arguments and seed, on the same kind of machine; or put calls that differ "
            "under `with guidejax.on_this_host():`."
        )
    # A power of two, so that few sizes are ever compiled.
    sent = np.zeros(1 << int(sizes.max()).bit_length(), np.uint8)
    sent[: buffer.tell()] = np.frombuffer(buffer.getbuffer(), np.uint8)
    received = zip(process_allgather(sent), sizes, strict=True)
    return [dict(np.load(io.BytesIO(row[:size]))) for row, size in received]


def stay_together() -> None:
    """At exit, wait for every process, however long it works on alone. All must call this.

    JAX's own wait has a time limit, at which it kills the process that is still writing results.
    """
    atexit.unregister(_leave)
    atexit.register(_leave)  # The last to be registered runs first, and so before JAX's.


def _leave() -> None:
    if jax.distributed.is_initialized() and not _meetings.are_over:
        _meetings.meet(0, _LEAVING)


def _announce(signature: int, size: int) -> np.ndarray:
    """The signatures and the sizes of all processes, once all have come this far."""
    stay_together()
    if _meetings.are_over:
        raise RuntimeError("The processes are no longer in step, so they can share no more work.")
    _, sizes = announced = _meetings.meet(signature, size)
    if size != _FAILED and (sizes == _LEAVING).any():
        raise InputError(
            f"Process {sizes.argmin()} ended without making this call. If it failed, its own "
            "output says why."
        )
    return announced


class _Meetings:
    """Numbers passed through the coordinator, where a process may wait without limit.

    A collective may not be begun early: Gloo gives the others 30 s to connect at the first.
    """

    def __init__(self) -> None:
        self.count, self.are_over = 0, False

    def meet(self, signature: int, size: int) -> np.ndarray:
        # JAX has no public way to its coordinator's store.
        store, own = distributed.global_state.client, distributed.global_state.process_id
        assert store is not None
        self.count += 1
        self.are_over = True  # So it stays if the wait is interrupted.
        folder, start = f"guidejax/{self.count}/", time.monotonic()
        store.key_value_set(f"{folder}{own}", f"{own} {signature} {size}")
        while (
            len(notes := store.key_value_dir_get(folder)) < distributed.global_state.num_processes
        ):
            time.sleep(min(_WAIT_SHARE * (time.monotonic() - start), _LONGEST_NAP))
        # All have come to this meeting, and so have read the notes of the last.
        store.key_value_delete(f"guidejax/{self.count - 1}/{own}")
        announced = np.array(sorted([int(word) for word in note.split()] for _, note in notes)).T[
            1:
        ]
        self.are_over = bool((announced[1] == _LEAVING).any())
        return announced


_meetings = _Meetings()


def _signature(call: Any) -> int:
    total = 0
    for leaf in jax.tree.leaves(call):
        if eqx.is_array(leaf) or isinstance(leaf, str | int | float):
            is_key = eqx.is_array(leaf) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
            array = np.asarray(jax.random.key_data(leaf) if is_key else leaf)
            total = zlib.crc32(array.tobytes(), zlib.crc32(repr(array.shape).encode(), total))
    return total
