"""log P(lower ≤ Y ≤ upper), by randomised quasi-Monte Carlo on fixed points."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int
from scipy.special import ndtri

from guidejax.errors import InputError, require_count
from guidejax.gaussian.cholesky import argmax, factorise_in_order
from guidejax.gaussian.chunking import chunked_with_gradient
from guidejax.gaussian.covariance import Covariance, Dense
from guidejax.gaussian.estimate import Estimate, integrate
from guidejax.gaussian.interval import Interval
from guidejax.gaussian.points import MAX_POINTS, default_points, sobol
from guidejax.gaussian.tilting import minimax_tilt

FAR = 1e6  # Standard deviations that stand in for infinity.
COPY_TOLERANCE_IN_EPSILONS = 4  # A correlation this near ±1 differs from it only by rounding.


def box_log_probability(
    lower: Float[ArrayLike, "#k"],
    upper: Float[ArrayLike, "#k"],
    mean: Float[ArrayLike, "#k"],
    covariance: Float[ArrayLike, "k k"],
    *,
    points: int | None = None,
    pivots: int | None = None,
    return_error: bool = False,
) -> Any:
    """log P(lower ≤ Y ≤ upper) for Y ~ N(mean, covariance), under `jit`, `vmap` and `grad`.

    The result is a deterministic function of its arguments, computed in their precision. Bounds
    may be infinite and the covariance singular. An empty box gives −inf.

    Args:
        points: Quasi-random points. The error falls a little faster than one over their root.
            `None` takes 512 for up to 128 pivots, and more with more, up to 8,192.
        pivots: How many variables to integrate jointly; the rest count as independent given those.
            `None` takes all, which is right for any covariance. Fewer are faster, and are right
            once they leave little correlation, as on a smooth covariance.
        return_error: Return log p and its standard error, which is also the relative error of p.
            It covers too few points, but not too few pivots, nor rounding. Above about 0.1, a few
            points carry all the weight, and the true error may be far larger.
    """
    arrays: list[Any] = [jnp.asarray(array) for array in (lower, upper, mean, covariance)]
    *vectors, matrix = (array.astype(jnp.result_type(float, *arrays)) for array in arrays)
    size = len(matrix) if matrix.ndim else 0
    if (
        not size
        or matrix.shape != (size, size)
        or any(v.shape not in ((), (size,)) for v in vectors)
    ):
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise InputError(
            f"lower, upper, mean and covariance must have shapes (k,), (k,), (k,) and (k, k), "
            f"not {shapes}. For a batch, use jax.vmap."
        )
    pivots = size if pivots is None else pivots
    require_count("pivots", pivots, 0)
    points = default_points(min(int(pivots), size)) if points is None else points
    require_count("points", points, 1, MAX_POINTS)
    low, high, centre = (jnp.broadcast_to(vector, (size,)) for vector in vectors)
    estimate = _dense_estimate(low - centre, high - centre, matrix, points, pivots)
    return estimate if return_error else estimate.log_probability


@partial(jax.jit, static_argnames=("points", "pivots"))
def _dense_estimate(
    lower: Array, upper: Array, matrix: Array, points: int, pivots: int
) -> Estimate:
    def estimate(lower: Array, upper: Array, matrix: Array) -> Estimate:
        return _estimate(lower, upper, Dense(matrix), 0.0, points, pivots, tilted=True)

    largest_array = len(lower) * max(points, len(lower))
    return chunked_with_gradient(estimate, largest_array)(lower, upper, matrix)


@partial(jax.jit, static_argnames=("points", "pivots", "tilted"))
def log_probability(
    lower: Float[Array, " k"],
    upper: Float[Array, " k"],
    covariance: Covariance,
    tails: Float[ArrayLike, ""] = 0.0,
    *,
    points: int,
    pivots: int | None,
    tilted: bool = False,
    used_pivots: Int[ArrayLike, ""] | None = None,
) -> Float[Array, ""]:
    """log P(lower ≤ Y / c ≤ upper), for Y ~ N(0, covariance) and log c ~ N(0, `tails`²).

    This is the form for the library's own loops, which check their input and size their batches.

    Args:
        points, pivots: As in `box_log_probability`.
        tilted: Whether to tilt an improbable box. Without that the code compiles and runs sooner,
            and log p far out in a tail comes out about 1% too low.
        used_pivots: Gives the value that so many pivots would, without compiling for each number.
    """
    pivots = len(lower) if pivots is None else pivots
    return _estimate(lower, upper, covariance, tails, points, pivots, tilted, used_pivots)[0]


def _estimate(
    lower: Float[Array, " k"],
    upper: Float[Array, " k"],
    covariance: Covariance,
    tails: Float[ArrayLike, ""],
    points: int,
    pivots: int,
    tilted: bool,
    used_pivots: Int[ArrayLike, ""] | None = None,
) -> Estimate:
    """Standardise the box, order and factorise its variables, tilt them, and integrate."""
    size, dtype, variance = len(lower), lower.dtype, covariance.variance
    pivots = 0 if size == 1 else min(pivots, size)
    certain = variance < jnp.finfo(dtype).tiny
    inverse_std = jnp.where(certain, 0, jax.lax.rsqrt(jnp.where(certain, 1, variance)))
    empty = jnp.where(certain, (lower > 0) | (upper < 0), lower >= upper).any()
    invalid = (jnp.isnan(lower) | jnp.isnan(upper) | ~(variance >= 0)).any()
    lower, upper = _standardise(lower, inverse_std, -FAR), _standardise(upper, inverse_std, FAR)

    # The factor is not differentiated: `integrate` has its own derivative by `pivot_rows`.
    fixed_covariance, fixed_inverse_std = jax.lax.stop_gradient((covariance, inverse_std))

    def correlation_row(index: Array) -> Array:
        return fixed_covariance.row(index) * fixed_inverse_std[index] * fixed_inverse_std

    if isinstance(covariance, Dense):
        tightest = argmax(abs(Interval.of(*jax.lax.stop_gradient((lower, upper))).log_mass))
        lower, upper = _merge_copies(lower, upper, tightest, correlation_row(tightest))
    fixed_bounds = jax.lax.stop_gradient((lower, upper))
    factor = factorise_in_order(*fixed_bounds, correlation_row, pivots, used_pivots)
    chosen = factor.order[:pivots]
    pivot_rows = covariance.rows(chosen) * inverse_std[chosen, None] * inverse_std
    tilt = (
        minimax_tilt(*fixed_bounds, factor) if tilted and pivots > 1 else jnp.zeros(pivots, dtype)
    )

    cube = sobol(points, pivots + 1)
    uniforms = jnp.asarray(cube[:-1], dtype)
    stretch = jnp.exp(tails * jnp.asarray(ndtri(cube[-1]), dtype))
    value, error = integrate(lower, upper, pivot_rows, factor, uniforms, stretch, tilt)
    return Estimate(
        jnp.where(invalid, jnp.nan, jnp.where(empty, -jnp.inf, value)),
        jnp.where(invalid, jnp.nan, jnp.where(empty, 0, error)),
    )


def _standardise(bound: Array, inverse_std: Array, unbounded: float) -> Array:
    """A bound in standard deviations, or `unbounded` if it is infinite or its variable certain."""
    # Infinities go before the product, or its gradient is NaN.
    finite = jnp.isfinite(bound) & (inverse_std > 0)
    scaled = jnp.where(finite, bound, 0) * inverse_std
    return jnp.where(finite, jnp.clip(scaled, -FAR, FAR), unbounded)


def _merge_copies(
    lower: Array, upper: Array, index: Array, correlation: Array
) -> tuple[Array, Array]:
    """Fold the bounds of exact copies of one variable into its own, so that rank one is exact."""
    is_copy = abs(correlation) >= 1 - COPY_TOLERANCE_IN_EPSILONS * jnp.finfo(lower.dtype).eps
    low = jnp.where(is_copy, jnp.where(correlation > 0, lower, -upper), -FAR).max()
    high = jnp.where(is_copy, jnp.where(correlation > 0, upper, -lower), FAR).min()
    merged = is_copy & (low < high)
    is_original = jnp.arange(len(lower)) == index
    return (
        jnp.where(merged, jnp.where(is_original, low, -FAR), lower),
        jnp.where(merged, jnp.where(is_original, high, FAR), upper),
    )
