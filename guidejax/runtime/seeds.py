"""One seed for both JAX and the host."""

from functools import partial

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from guidejax.errors import require_count
from guidejax.runtime.compiling import jit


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
