"""A partial Cholesky factor in the order of Genz and Bretz, and its derivative.

Both are plain loops: batched LAPACK calls can deadlock XLA's thread pool on a small CPU.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from guidejax.gaussian.covariance import dot
from guidejax.gaussian.interval import Interval, at_least, at_most

# Added to each −log mass, so that variance decides among variables all but sure to lie inside.
BASE_RISK = 0.02
# Added to the diagonal, to outweigh the rounding of a singular matrix whatever the order.
JITTER_IN_EPSILONS = 32
LEAST_JITTER = 1e-12


CorrelationRow = Callable[[Int[Array, ""]], Float[Array, " k"]]


class Factor(NamedTuple):
    """k standardised variables as `loadings.T @ z + scale * e`, for standard normals z and e.

    The e of the r pivots, in `order`, are z, so a pivot's loading on its own normal is left out.
    The other variables count as independent given z.
    """

    order: Int[Array, " r"]
    loadings: Float[Array, "r k"]
    scale: Float[Array, " k"]
    is_pivot: Bool[Array, " k"]


class OrderedFactor(NamedTuple):
    """The same factor with the pivots first and a row for each variable, as Genz's recursion needs.

    Attributes:
        order: Which of the caller's variables each one is. The other fields are in this order.
        loadings: The Cholesky factor's first r columns, without their diagonal.
        scale: Each variable's standard deviation, given the pivots before it.
        typical_shift: `loadings @ z`, with each z in turn at its mean within its bounds.
    """

    order: Int[Array, " k"]
    loadings: Float[Array, "k r"]
    scale: Float[Array, " k"]
    typical_shift: Float[Array, " k"]

    @property
    def pivots(self) -> int:
        return self.loadings.shape[1]


def factorise(
    lower: Float[Array, " k"],
    upper: Float[Array, " k"],
    correlation: CorrelationRow,
    pivots: int,
    used_pivots: Int[ArrayLike, ""] | None = None,
) -> Factor:
    """The factor in the caller's order of variables. See `_eliminate` for the choice of pivots."""
    return _eliminate(lower, upper, correlation, pivots, used_pivots)[0]


def factorise_in_order(
    lower: Float[Array, " k"],
    upper: Float[Array, " k"],
    correlation: CorrelationRow,
    pivots: int,
    used_pivots: Int[ArrayLike, ""] | None,
) -> OrderedFactor:
    """The factor with its pivots first."""
    factor, shift = _eliminate(lower, upper, correlation, pivots, used_pivots)
    order = jnp.concatenate([factor.order, _others(factor.order, len(lower))])
    return OrderedFactor(order, factor.loadings.T[order], factor.scale[order], shift[order])


def _eliminate(
    lower: Float[Array, " k"],
    upper: Float[Array, " k"],
    correlation: CorrelationRow,
    pivots: int,
    used_pivots: Int[ArrayLike, ""] | None,
) -> tuple[Factor, Float[Array, " k"]]:
    """The factor, and each variable's typical shift.

    The next pivot is the variable with the least mass in its bounds, given the pivots so far.
    The log mass is weighed by the variance that is left. Otherwise the pivots crowd around the
    tightest spot, explain little, and leave four times the error on smooth covariances.
    Pivots past the first `used_pivots` get no loadings, and so count as independent like the rest.
    """
    size, dtype = len(lower), lower.dtype
    jitter = max(JITTER_IN_EPSILONS * float(jnp.finfo(dtype).eps), LEAST_JITTER)
    zeros, columns = jnp.zeros(size, dtype), jnp.zeros((pivots, size), dtype)
    if not pivots:
        return Factor(jnp.zeros(0, int), columns, zeros + 1, zeros > 0), zeros

    def add_pivot(state: PyTree, turn: Array) -> tuple[PyTree, Array]:
        columns, variance, shift, taken = state
        scale = jnp.sqrt(variance)
        a, b = (lower - shift) / scale, (upper - shift) / scale
        urgency = (BASE_RISK - Interval.of(a, b).log_mass) * variance
        pivot = argmax(jnp.where(taken, -1, urgency))
        taken |= jnp.arange(size) == pivot
        column = (correlation(pivot) - dot(columns[:, pivot], columns)) / scale[pivot]
        independent = taken if used_pivots is None else taken | (turn >= used_pivots)
        column = jnp.where(independent, 0, at_most(at_least(column, -scale), scale))
        at_lower, at_upper = Interval.of(a[pivot], b[pivot]).densities()
        shift += column * (at_lower - at_upper)
        variance = at_least(variance - column**2, jitter)
        columns = jax.lax.dynamic_update_index_in_dim(columns, column, turn, 0)
        return (columns, variance, shift, taken), pivot

    start = columns, zeros + 1 + jitter, zeros, zeros > 0
    (columns, variance, shift, taken), order = jax.lax.scan(add_pivot, start, jnp.arange(pivots))
    return Factor(order, columns, jnp.sqrt(variance), taken), shift


def argmax(values: Float[Array, " k"]) -> Int[Array, ""]:
    """The index of the greatest value, which must not be negative. The first wins a near tie.

    Positive floats order as their bits do, so each index rides in its value's last bits through
    one plain maximum. XLA's own `argmax` is over ten times slower on a CPU.
    """
    index_bits = (1 << (len(values) - 1).bit_length()) - 1
    bits = jax.lax.bitcast_convert_type(values.astype(jnp.float32), jnp.int32)
    return ~((bits | index_bits) - jnp.arange(len(values), dtype=jnp.int32)).max() & index_bits


def _others(chosen: Int[Array, " r"], size: int) -> Int[Array, " k-r"]:
    """The indices below `size` that are not chosen. Counting is quicker than sorting."""
    others_before = chosen - (chosen < chosen[:, None]).sum(1)
    rank = jnp.arange(size - len(chosen))
    return rank + (others_before[:, None] <= rank).sum(0)


def correlation_gradient(
    factor: OrderedFactor, loadings_bar: Float[Array, "k r"], scale_bar: Float[Array, " k"]
) -> Float[Array, "k r"]:
    """Turn derivatives by the factor into derivatives by the correlation's first r columns.

    `x_bar` is the derivative of the result by x. Let T be the pivots' triangle, with their scales
    on its diagonal, and B the loadings of the rest. Those columns are T Tᵀ above C = B Tᵀ.

    1. The rest have scale² = 1 − |B|² by rows, which adds −B scale_bar / scale to B_bar.
    2. B = C T⁻ᵀ gives C_bar = B_bar T⁻¹, and adds −C_barᵀ B to T_bar.
    3. The derivative by T Tᵀ is T⁻ᵀ P T⁻¹, as for any Cholesky factor, where P is the lower
       triangle of Tᵀ T_bar with its diagonal halved.
    """
    r, loadings, scale = factor.pivots, factor.loadings, factor.scale
    triangle = loadings[:r] + jnp.diag(scale[:r])
    inverse = _invert(triangle)
    rest_bar = dot((loadings_bar - loadings * (scale_bar / scale)[:, None])[r:], inverse)
    triangle_bar = jnp.tril(loadings_bar[:r], -1) + jnp.diag(scale_bar[:r])
    triangle_bar -= jnp.tril(dot(rest_bar.T, loadings[r:]))
    product = dot(triangle.T, triangle_bar)
    halved = (jnp.tril(product) + jnp.tril(product, -1)) / 2
    return jnp.concatenate([dot(inverse.T, dot(halved, inverse)), rest_bar])


def _invert(triangle: Float[Array, "r r"]) -> Float[Array, "r r"]:
    """The inverse of a lower triangle, by forward substitution."""

    def add_row(index: Array, inverse: Array) -> Array:
        row = (jnp.arange(len(triangle)) == index) - dot(triangle[index], inverse)
        return jax.lax.dynamic_update_index_in_dim(inverse, row / triangle[index, index], index, 0)

    return jax.lax.fori_loop(0, len(triangle), add_row, jnp.zeros_like(triangle))
