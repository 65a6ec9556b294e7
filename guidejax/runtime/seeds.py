"""One seed for both JAX and the host."""

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from guidejax.errors import require_count


def key_from(seed: int) -> PRNGKeyArray:
    require_count("seed", seed, 0, 2**32 - 1)
    return jax.random.key(np.uint32(seed))


def generator(key: PRNGKeyArray) -> np.random.Generator:
    """A NumPy generator for the host's share of the work."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def next_key(rng: np.random.Generator) -> PRNGKeyArray:
    return jax.random.key(rng.integers(2**32, dtype=np.uint32))
