"""Sharing work among the processes of `jax.distributed`, which all run the same program."""

import io
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from guidejax.errors import InputError

Arrays = dict[str, np.ndarray]

_FAILED = -1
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


def _announce(*numbers: int) -> np.ndarray:
    """Each number from every process. They travel as bytes, since JAX would cut them to 32 bits."""
    return process_allgather(np.array(numbers, np.int64).view(np.uint8)).view(np.int64).T


def _signature(call: Any) -> int:
    total = 0
    for leaf in jax.tree.leaves(call):
        if eqx.is_array(leaf) or isinstance(leaf, str | int | float):
            is_key = eqx.is_array(leaf) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
            array = np.asarray(jax.random.key_data(leaf) if is_key else leaf)
            total = zlib.crc32(array.tobytes(), zlib.crc32(repr(array.shape).encode(), total))
    return total
