"""The one map that runs every batch: in chunks, over every core and device."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree, UInt32

from guidejax.runtime.progress import progress

# Callers size a chunk for a core's cache; an accelerator needs far more work to fill it.
ACCELERATOR_WIDENING = 64


def batch_map(
    function: Callable[..., PyTree],
    items: PyTree,
    *shared: Any,
    chunk: int,
    key: Array | None = None,
    vectorised: bool = False,
    label: str | None = None,
) -> PyTree:
    """Compute `function(item, *shared)` along the leading axis of `items`, as NumPy arrays.

    Every chunk has one shape, so a new number of items does not recompile; nor do new arrays in
    `shared`, provided that `function` is not made anew for each call.

    Args:
        chunk: How many items one CPU core takes at a time. It bounds the memory.
        key: If given, the call is `function(item, key, *shared)`, with a key that depends only on
            the item's index.
        vectorised: `function` takes a whole chunk (and its keys), and is not put under `vmap`.
        label: The text of a progress bar.
    """
    items = jax.tree.map(np.asarray, items)
    count = len(jax.tree.leaves(items)[0])
    devices = jax.local_devices()
    if devices[0].platform != "cpu":
        chunk = min(chunk * ACCELERATOR_WIDENING, 1 << (max(count, 1) - 1).bit_length())
    size = chunk * len(devices)
    arrays, constants = eqx.partition((key, shared), eqx.is_array)
    arrays = jax.device_put(arrays, _sharding())
    leaves, structure = jax.tree.flatten(constants)
    compiled = _compile(function, vectorised, structure, tuple(leaves))
    x64 = jax.enable_x64.value

    def run(start: int) -> PyTree:
        indices = np.arange(start, start + size, dtype=np.uint32)
        rows = np.minimum(indices, max(count - 1, 0))
        part = jax.tree.map(lambda leaf: leaf[rows] if count else _blank(leaf, size), items)
        with jax.enable_x64(x64):  # The setting is local to a thread.
            result = compiled(part, indices, arrays)
        advance(min(size, count - start))
        return jax.tree.map(lambda leaf: np.asarray(leaf)[: count - start], result)

    starts = range(0, max(count, 1), size)
    with progress(label, count) as advance:
        parts = list(_threads().map(run, starts) if len(starts) > 1 else map(run, starts))
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


def _blank(leaf: np.ndarray, size: int) -> np.ndarray:
    return np.zeros((size, *leaf.shape[1:]), leaf.dtype)


@lru_cache(maxsize=256)
def _compile(
    function: Callable[..., PyTree], vectorised: bool, structure: Any, leaves: tuple[Any, ...]
) -> Callable[..., PyTree]:
    constants = jax.tree.unflatten(structure, leaves)

    def on_device(items: PyTree, indices: UInt32[Array, " n"], arrays: PyTree) -> PyTree:
        key, shared = eqx.combine(arrays, constants)
        keys = () if key is None else (jax.vmap(jax.random.fold_in, (None, 0))(key, indices),)

        def bound(*arguments: PyTree) -> PyTree:
            return function(*arguments, *shared)

        return (bound if vectorised else jax.vmap(bound))(items, *keys)

    on_device.__name__ = getattr(function, "__name__", "batch")
    sharding = _sharding()
    if sharding is None:
        return jax.jit(on_device)
    split, whole = PartitionSpec("items"), PartitionSpec()
    specs = (split, split, whole)
    return jax.jit(
        jax.shard_map(
            on_device, mesh=sharding.mesh, in_specs=specs, out_specs=split, check_vma=False
        )
    )


def _sharding() -> NamedSharding | None:
    """A copy on each device, where there are several."""
    devices = jax.local_devices()
    return NamedSharding(Mesh(devices, "items"), PartitionSpec()) if len(devices) > 1 else None


@cache
def _threads() -> ThreadPoolExecutor:
    # XLA keeps a small kernel on one core, so a CPU's cores are filled with chunks instead.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return ThreadPoolExecutor(cores if jax.default_backend() == "cpu" else 2)
