"""The one map that runs every batch: in chunks, over every core, device and host."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree, UInt32

from guidejax.runtime.compiling import jit
from guidejax.runtime.hosts import Arrays, gather, own_share, processes
from guidejax.runtime.progress import progress
from guidejax.runtime.threads import cores, stop_if_abandoned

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
    `shared`, provided that `function` is not made anew for each call. Under `jax.distributed`,
    each process takes a stretch of the items, and all get the whole answer.

    Args:
        chunk: How many items one CPU core takes at a time. It bounds the memory.
        key: If given, the call is `function(item, key, *shared)`, with a key that depends only on
            the item's index.
        vectorised: `function` takes a whole chunk (and its keys), and is not put under `vmap`.
        label: The text of a progress bar.
    """
    stop_if_abandoned()
    items = jax.tree.map(np.asarray, items)
    count = len(jax.tree.leaves(items)[0])
    arrays, constants = eqx.partition((key, shared), eqx.is_array)
    leaves, structure = jax.tree.flatten(constants)
    compiled = _compile(function, vectorised, structure, tuple(leaves))
    if count <= chunk or processes() == 1:
        return _map(compiled, items, range(count), arrays, chunk, label)
    own = None

    def work() -> Arrays:
        nonlocal own
        own = _map(compiled, items, own_share(count), arrays, chunk, label)
        return {str(place): leaf for place, leaf in enumerate(jax.tree.leaves(own))}

    parts = gather(work, (compiled.__name__, items, key, shared))
    return _join([jax.tree.unflatten(jax.tree.structure(own), part.values()) for part in parts])


def resident(tree: PyTree) -> PyTree:
    """The tree with its arrays on this process's devices, so that no batch copies them again."""
    arrays, rest = eqx.partition(tree, eqx.is_array)
    return eqx.combine(jax.device_put(arrays, _sharding()), rest)


def _map(
    compiled: Callable[..., PyTree],
    items: PyTree,
    share: range,
    arrays: PyTree,
    chunk: int,
    label: str | None,
) -> PyTree:
    """A stretch of the items, on this process's devices."""
    devices = jax.local_device_count()
    if jax.default_backend() != "cpu":
        chunks_each = max(-(-len(share) // (chunk * devices)), 1)
        chunk *= min(ACCELERATOR_WIDENING, 1 << (chunks_each - 1).bit_length())
    size, arrays = chunk * devices, jax.device_put(arrays, _sharding())
    x64 = jax.enable_x64.value

    def run(start: int) -> PyTree:
        indices, used = np.arange(start, start + size, dtype=np.uint32), share.stop - start
        rows = np.minimum(indices, max(share.stop - 1, 0))
        part = jax.tree.map(lambda leaf: leaf[rows] if len(leaf) else _blank(leaf, size), items)
        with jax.enable_x64(x64):  # The setting is local to a thread.
            result = jax.device_get(compiled(part, indices, arrays))
        advance(min(size, used))
        return jax.tree.map(lambda leaf: leaf[:used], result)

    starts = share[::size] or [share.start]
    with progress(label, len(share)) as advance:
        return _join(list(_threads().map(run, starts) if len(starts) > 1 else map(run, starts)))


def _join(parts: list[PyTree]) -> PyTree:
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

        # An accelerator's default keeps three digits, and a good model's error lies beyond them.
        with jax.default_matmul_precision("highest"):
            return (bound if vectorised else jax.vmap(bound))(items, *keys)

    on_device.__name__ = getattr(function, "__name__", "batch")
    sharding = _sharding()
    if sharding is None:
        return jit(on_device)
    split, whole = PartitionSpec("items"), PartitionSpec()
    specs = (split, split, whole)
    return jit(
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
    return ThreadPoolExecutor(cores() if jax.default_backend() == "cpu" else 2)
