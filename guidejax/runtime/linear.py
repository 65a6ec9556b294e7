"""Linear algebra on stacks of small matrices, in NumPy or inside a JAX program.

Batched LAPACK calls can deadlock XLA's thread pool on a CPU, which gets one matrix at a time.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jaxtyping import Float

from guidejax.runtime.compiling import tracing


def eigh(matrices: Float[Any, "*n k k"]) -> tuple[Float[Any, "*n k"], Float[Any, "*n k k"]]:
    """The eigenvalues of symmetric matrices, rising, and their eigenvectors as columns."""
    return _for_each(lambda xp, each: tuple(xp.linalg.eigh(each)), "(k,k)->(k),(k,k)", matrices)


def orthonormal(columns: Float[Any, "*n m k"]) -> Float[Any, "*n m k"]:
    """A basis of the space that the columns span, which must be no more than the rows."""
    return _for_each(lambda xp, each: xp.linalg.qr(each)[0], "(m,k)->(m,k)", columns)


def solve(matrices: Float[Any, "*n k k"], right: Float[Any, "*n k m"]) -> Float[Any, "*n k m"]:
    """x such that `matrices @ x` is `right`."""
    return _for_each(
        lambda xp, *each: xp.linalg.solve(*each), "(k,k),(k,m)->(k,m)", matrices, right
    )


def _for_each(function: Callable[..., Any], signature: str, *stacks: Any) -> Any:
    if not tracing():
        # NumPy raises an error for a whole stack where JAX gives NaN for one matrix.
        broken = ~np.isfinite(stacks[0]).all((-2, -1), keepdims=True)
        sound = np.where(broken, np.eye(*stacks[0].shape[-2:], dtype=stacks[0].dtype), stacks[0])
        return function(np, sound, *stacks[1:])

    def decompose(*matrices: Any) -> Any:
        return function(jnp, *matrices)

    if jax.default_backend() != "cpu":
        return decompose(*stacks)
    return jnp.vectorize(sequential_vmap(decompose), signature=signature)(*stacks)
