"""Estimates that `jax.vmap` computes a few at a time on a CPU.

A plain `vmap` makes every intermediate as large as the batch, so each step of a recursion reads
and writes main memory. A chunk's intermediates stay in the cache, and a loop that only some items
need runs only for their chunks. An accelerator wants the whole batch, and gets it.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Array, PyTree

from guidejax.gaussian.estimate import Estimate
from guidejax.runtime.threads import cores

# The most numbers in one intermediate, for each core. Half or twice as many take about as long.
NUMBERS_PER_CORE = 400_000


def chunked_with_gradient(
    function: Callable[..., Estimate], numbers: int
) -> Callable[..., Estimate]:
    """The same function of arrays, whose value and gradient both run in chunks under `vmap`.

    Args:
        function: Gives an estimate, whose error has no derivative.
        numbers: The size of its largest intermediate.
    """
    if jax.default_backend() != "cpu" or jax.device_count() > 1:
        return function  # A loop over the batch would also undo its split among devices.
    chunk = max(cores() * NUMBERS_PER_CORE // numbers, 1)

    def jvp(arrays: tuple[Array, ...], tangents: tuple[Array, ...]) -> PyTree:
        with_gradient = jax.value_and_grad(function, range(len(arrays)), has_aux=True)
        (value, error), slopes = _chunked(with_gradient, chunk)(*arrays)
        change = sum((slope * step).sum() for slope, step in zip(slopes, tangents, strict=True))
        return Estimate(value, error), Estimate(jnp.asarray(change), jnp.zeros_like(error))

    return _chunked(function, chunk, jvp)


def _chunked(
    function: Callable[..., PyTree], chunk: int, jvp: Callable[..., PyTree] | None = None
) -> Callable[..., PyTree]:
    """`custom_vmap` has no reverse derivative, so one is attached: by default, the unchunked."""
    chunked = custom_vmap(function)
    chunked.def_vmap(partial(_map_in_chunks, function, chunk))
    differentiable = jax.custom_jvp(lambda *arrays: chunked(*arrays))
    differentiable.defjvp(jvp or partial(jax.jvp, function))
    return differentiable


def _map_in_chunks(
    function: Callable[..., PyTree], chunk: int, count: int, batched: list[bool], *arrays: Array
) -> tuple[PyTree, PyTree]:
    """A rule for `custom_vmap`: the results for `count` items, and that all have a batch axis."""
    mapped = jax.vmap(function, tuple(0 if is_batched else None for is_batched in batched))
    if count <= chunk:
        results = mapped(*arrays)
    else:
        chunks = math.ceil(count / chunk)
        size = math.ceil(count / chunks)

        def run(start: Array) -> PyTree:
            # Repeating the last item fills the last chunk, so that only one shape is compiled.
            rows = start + jnp.arange(size)
            pairs = zip(arrays, batched, strict=True)
            return mapped(*(x.take(rows, 0, mode="clip") if each else x for x, each in pairs))

        parts = jax.lax.map(run, size * jnp.arange(chunks))
        results = jax.tree.map(lambda part: jax.lax.collapse(part, 0, 2)[:count], parts)
    return results, jax.tree.map(lambda _: True, results)
