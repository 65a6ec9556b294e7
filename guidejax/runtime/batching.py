"""The one map that runs every batch: in chunks, over every core, device and host."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Int, PyTree, UInt32

from guidejax.runtime.compiling import jit, tracing
from guidejax.runtime.hosts import Arrays, gather, own_share, processes
from guidejax.runtime.progress import progress
from guidejax.runtime.replaying import replayed
from guidejax.runtime.threads import cores, stop_if_abandoned

# Callers size a chunk for a core's cache; an accelerator needs far more work to fill it.
ACCELERATOR_WIDENING = 64


class _Task(NamedTuple):
    """A function with its constant arguments, which are flattened so that they can be hashed."""

    function: Callable[..., PyTree]
    vectorised: bool
    structure: Any
    leaves: tuple[Any, ...]

    @property
    def constants(self) -> PyTree:
        return jax.tree.unflatten(self.structure, self.leaves)

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "batch")


def batch_map(
    function: Callable[..., PyTree],
    items: PyTree,
    *shared: Any,
    chunk: int,
    key: Array | None = None,
    vectorised: bool = False,
    only: Bool[Any, " n"] | None = None,
    label: str | None = None,
) -> PyTree:
    """Compute `function(item, *shared)` along the leading axis of `items`, as NumPy arrays.

    Every chunk has one shape, so a new number of items does not recompile; nor do new arrays in
    `shared`, provided that `function` is not made anew for each call. Under `jax.distributed`,
    each process takes a stretch of the items, and all get the whole answer. Under `jit` or
    `vmap`, the chunks become a loop in the caller's program.

    Args:
        chunk: How many items one CPU core takes at a time. It bounds the memory.
        key: If given, the call is `function(item, key, *shared)`, with a key that depends only on
            the item's index.
        vectorised: `function` takes a whole chunk (and its keys), and is not put under `vmap`.
        only: The items whose answers are needed. The others may be skipped, and answer 0.
        label: The text of a progress bar.
    """
    arrays, constants = eqx.partition((key, shared), eqx.is_array)
    leaves, structure = jax.tree.flatten(constants)
    task = _Task(function, vectorised, structure, tuple(leaves))
    if tracing():
        return _traced_map(_on_chunk(task), items, arrays, chunk, only)
    stop_if_abandoned()
    items, compiled = jax.tree.map(np.asarray, items), _compile(task)
    count = len(jax.tree.leaves(items)[0])
    rows = np.arange(count) if only is None else np.flatnonzero(np.asarray(only))
    own = None

    def work() -> Arrays:
        nonlocal own
        own = _map(compiled, items, rows[own_share(len(rows))], arrays, chunk, label)
        return {str(place): leaf for place, leaf in enumerate(jax.tree.leaves(own))}

    if len(rows) <= chunk or processes() == 1:
        answers = _map(compiled, items, rows, arrays, chunk, label)
    else:
        parts = gather(work, (task.name, items, key, shared))
        answers = _join(
            [jax.tree.unflatten(jax.tree.structure(own), part.values()) for part in parts]
        )
    return answers if only is None else jax.tree.map(partial(_scatter, rows, count), answers)


def resident(tree: PyTree) -> PyTree:
    """The tree with its arrays on this process's devices, so that no batch copies them again."""
    arrays, rest = eqx.partition(tree, eqx.is_array)
    return eqx.combine(jax.device_put(arrays, _sharding()), rest)


def _map(
    compiled: Callable[..., PyTree],
    items: PyTree,
    rows: Int[np.ndarray, " m"],
    arrays: PyTree,
    chunk: int,
    label: str | None,
) -> PyTree:
    """Some rows of the items, on this process's devices."""
    devices = jax.local_device_count()
    size = devices * _widened(chunk, -(-len(rows) // devices))
    arrays, x64 = jax.device_put(arrays, _sharding()), jax.enable_x64.value

    def run(start: int) -> PyTree:
        used = rows[start : start + size]
        indices = np.resize(used, size).astype(np.uint32)
        part = jax.tree.map(lambda leaf: leaf[indices] if len(leaf) else _blank(leaf, size), items)
        with jax.enable_x64(x64):  # The setting is local to a thread.
            result = jax.device_get(compiled(part, indices, arrays))
        advance(len(used))
        return jax.tree.map(lambda leaf: leaf[: len(used)], result)

    starts = range(0, max(len(rows), 1), size)
    with progress(label, len(rows)) as advance:
        return _join(list(_threads().map(run, starts) if len(starts) > 1 else map(run, starts)))


def _traced_map(
    on_chunk: Callable[..., PyTree], items: PyTree, arrays: PyTree, chunk: int, only: Any
) -> PyTree:
    """The map as a loop over as many chunks as the needed items fill."""
    count = len(jax.tree.leaves(items)[0])
    size = min(_widened(chunk, count), count)
    only = jnp.ones(count, bool) if only is None else only
    # Rows past the end are read as the last one, and their answers are dropped.
    rows = jnp.flatnonzero(only, size=count + -count % size, fill_value=count).astype(jnp.uint32)

    def answer(indices: UInt32[Array, " size"]) -> PyTree:
        part = jax.tree.map(lambda leaf: jnp.take(leaf, indices, axis=0, mode="clip"), items)
        return on_chunk(part, indices, arrays)

    def fill(index: Array, answers: PyTree) -> PyTree:
        indices = rows.reshape(-1, size)[index]
        return jax.tree.map(
            lambda whole, part: whole.at[indices].set(part, mode="drop"), answers, answer(indices)
        )

    shapes = jax.eval_shape(answer, rows[:size])
    blank = jax.tree.map(lambda leaf: jnp.zeros((count, *leaf.shape[1:]), leaf.dtype), shapes)
    return jax.lax.fori_loop(0, -(-only.sum() // size), fill, blank)


def _widened(chunk: int, count: int) -> int:
    """How many of `count` items one device takes at a time."""
    if jax.default_backend() == "cpu":
        return chunk
    if chunk > 1:
        return chunk * ACCELERATOR_WIDENING
    # An item that fills a core alone, such as a network in training, is too dear to pad with.
    return min(ACCELERATOR_WIDENING, 1 << max(count - 1, 0).bit_length())


def _join(parts: list[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


def _blank(leaf: np.ndarray, size: int) -> np.ndarray:
    return np.zeros((size, *leaf.shape[1:]), leaf.dtype)


def _scatter(rows: Int[np.ndarray, " m"], count: int, answers: np.ndarray) -> np.ndarray:
    whole = _blank(answers, count)
    whole[rows] = answers
    return whole


@lru_cache(maxsize=256)
def _on_chunk(task: _Task) -> Callable[..., PyTree]:
    """The function for a chunk of items, their indices, and the arrays that they share."""
    function, vectorised, constants = task.function, task.vectorised, task.constants

    def on_chunk(items: PyTree, indices: UInt32[Array, " n"], arrays: PyTree) -> PyTree:
        key, shared = eqx.combine(arrays, constants)
        keys = () if key is None else (jax.vmap(jax.random.fold_in, (None, 0))(key, indices),)

        def bound(*arguments: PyTree) -> PyTree:
            return function(*arguments, *shared)

        # An accelerator's default keeps three digits, and a good model's error lies beyond them.
        with jax.default_matmul_precision("highest"):
            return (bound if vectorised else jax.vmap(bound))(items, *keys)

    on_chunk.__name__ = task.name
    return jit(on_chunk)


@lru_cache(maxsize=256)
def _compile(task: _Task) -> Callable[..., PyTree]:
    """The same for a chunk on each of this process's devices."""
    on_chunk, sharding = _on_chunk(task), _sharding()
    if sharding is None:

        def on_device(*arguments: PyTree) -> PyTree:
            return replayed(on_chunk, (task.function, task.vectorised, task.constants), *arguments)

        on_device.__name__ = task.name
        return jit(on_device)
    split, whole = PartitionSpec("items"), PartitionSpec()
    specs = (split, split, whole)
    return jit(
        jax.shard_map(
            on_chunk, mesh=sharding.mesh, in_specs=specs, out_specs=split, check_vma=False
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
