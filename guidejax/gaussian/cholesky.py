"""A partial Cholesky factor in the order of Genz and Bretz, and its derivative.

Both are plain loops: batched LAPACK calls can deadlock XLA's thread pool on a small CPU.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from guidejax.gaussian.covariance import dot
from guidejax.gaussian.interval import Interval

BASE_RISK = 0.02  # Lets variance decide among variables that are all but sure to lie inside.


class Factor(NamedTuple):
    """Each variable is `loadings.T @ z`, plus its own normal times `scale`.

    The pivots' own normals are `z`, in turn. A pivot's loading on its own is left out.
    """

    order: Int[Array, " r"]
    loadings: Float[Array, "r k"]
    scale: Float[Array, " k"]
    is_pivot: Bool[Array, " k"]


def factorise(
    lower: Float[Array, " k"],
    upper: Float[Array, " k"],
    correlation: Callable[[Int[Array, ""]], Float[Array, " k"]],
    pivots: int,
    joined: Int[ArrayLike, ""] | None = None,
) -> Factor:
    """Take next the variable with the least mass in its bounds, given the pivots so far.

    The log mass is weighed by the variance that is left. Otherwise the pivots crowd around the
    tightest spot, explain little, and leave four times the error on smooth covariances.
    Pivots past the first `joined` get no loadings, and so count as independent like the rest.
    """
    size, dtype = len(lower), lower.dtype
    # Enough to outweigh the rounding of a singular matrix, whatever the order.
    jitter = max(32 * float(jnp.finfo(dtype).eps), 1e-12)

    def step(state: PyTree, turn: Array) -> tuple[PyTree, Array]:
        loadings, variance, mean, taken = state
        scale = jnp.sqrt(variance)
        interval = Interval.of((lower - mean) / scale, (upper - mean) / scale)
        urgency = (BASE_RISK - interval.log_mass) * variance
        pivot = argmax(jnp.where(taken, -1, urgency))
        taken |= jnp.arange(size) == pivot
        column = (correlation(pivot) - dot(loadings[:, pivot], loadings)) / scale[pivot]
        spent = taken if joined is None else taken | (turn >= joined)
        column = jnp.where(spent, 0, jnp.clip(column, -scale, scale))
        at_lower, at_upper = interval.densities()
        mean += column * (at_lower - at_upper)[pivot]
        variance = jnp.maximum(variance - column**2, jitter)
        loadings = jax.lax.dynamic_update_index_in_dim(loadings, column, turn, 0)
        return (loadings, variance, mean, taken), pivot

    zeros = jnp.zeros(size, dtype)
    state = jnp.zeros((pivots, size), dtype), zeros + 1 + jitter, zeros, zeros > 0
    if not pivots:
        return Factor(jnp.zeros(0, int), state[0], zeros + 1, state[3])
    (loadings, variance, _, taken), order = jax.lax.scan(step, state, jnp.arange(pivots))
    return Factor(order, loadings, jnp.sqrt(variance), taken)


def argmax(values: Float[Array, " k"]) -> Int[Array, ""]:
    """As two plain reductions, which XLA vectorises. Its own is ten times slower on a CPU."""
    positions = jnp.arange(len(values), dtype=jnp.float32)
    return jnp.where(values < values.max(), len(values) - 1, positions).min().astype(int)


def pull_back(
    factor: Factor, loadings_bar: Float[Array, "r k"], scale_bar: Float[Array, " k"]
) -> Float[Array, "r k"]:
    """Turn derivatives by the factor into derivatives by the pivots' rows of the correlation."""
    order, loadings, scale, is_pivot = factor
    own = order[:, None] == jnp.arange(len(scale))
    # The rest are `rows = triangle @ loadings`, with `scale² = 1 − |loadings|²`.
    triangle = (loadings + own * scale)[:, order].T
    inverse = _invert(triangle)
    rest_bar = dot(inverse.T, jnp.where(is_pivot, 0, loadings_bar - loadings * scale_bar / scale))
    triangle_bar = jnp.tril(loadings_bar[:, order].T, -1) + jnp.diag(scale_bar[order])
    triangle_bar -= jnp.tril(dot(rest_bar, loadings.T))
    inner = jnp.tril(dot(triangle.T, triangle_bar))
    inner -= jnp.diag(jnp.diagonal(inner)) / 2
    return rest_bar + dot(dot(inverse.T, dot(inner, inverse)), own.astype(scale.dtype))


def _invert(triangle: Float[Array, "r r"]) -> Float[Array, "r r"]:
    def step(turn: Array, inverse: Array) -> Array:
        row = (jnp.arange(len(triangle)) == turn) - dot(triangle[turn], inverse)
        return jax.lax.dynamic_update_index_in_dim(inverse, row / triangle[turn, turn], turn, 0)

    return jax.lax.fori_loop(0, len(triangle), step, jnp.zeros_like(triangle))
