"""One seed for both JAX and the host."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from guidejax.errors import require_count
from guidejax.runtime.compiling import jit, tracing


def key_from(seed: int) -> PRNGKeyArray:
    require_count("seed", seed, 0, 2**32 - 1)
    return jax.random.key(np.uint32(seed))


def generator(key: PRNGKeyArray) -> np.random.Generator:
    """A NumPy generator for the host's share of the work."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def next_key(rng: np.random.Generator) -> PRNGKeyArray:
    return jax.random.key(rng.integers(2**32, dtype=np.uint32))


@partial(jit, static_argnums=1)
def split(key: PRNGKeyArray, count: int) -> tuple[PRNGKeyArray, ...]:
    """`jax.random.split` as a tuple: unpacking an array would compile further programs."""
    return tuple(jax.random.split(key, count))


def uniform(key: PRNGKeyArray, turn: Any, shape: tuple[int, ...]) -> Float[Any, "..."]:
    """Numbers between 0 and 1, and never either, which differ with the key and with the turn.

    Called directly it uses NumPy's generator, which needs no compiling for each shape.
    """
    dtype = jax.dtypes.canonicalize_dtype(float)
    least = np.finfo(dtype).epsneg
    if tracing():
        return jax.random.uniform(jax.random.fold_in(key, turn), shape, dtype, least)
    rng = np.random.default_rng([*np.asarray(jax.random.key_data(key)), int(turn)])
    return rng.random(shape, dtype).clip(least)
