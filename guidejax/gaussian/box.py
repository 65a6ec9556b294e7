"""log P(lower ≤ Y ≤ upper), by randomised quasi-Monte Carlo on fixed points."""

from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int
from scipy.special import ndtri

from guidejax.errors import InputError, require_count
from guidejax.gaussian.cholesky import argmax, factorise
from guidejax.gaussian.covariance import Covariance, Dense
from guidejax.gaussian.genz import integrate
from guidejax.gaussian.interval import Interval
from guidejax.gaussian.tilting import minimax_tilt

FAR = 1e6  # Standard deviations that stand in for infinity.
MAX_POINTS = 2**20


def box_log_probability(
    lower: Float[ArrayLike, "#k"],
    upper: Float[ArrayLike, "#k"],
    mean: Float[ArrayLike, "#k"],
    covariance: Float[ArrayLike, "k k"],
    *,
    points: int = 512,
    pivots: int | None = None,
) -> Float[Array, ""]:
    """log P(lower ≤ Y ≤ upper) for Y ~ N(mean, covariance), under `jit`, `vmap` and `grad`.

    The result is a deterministic function of its arguments, computed in their precision. Bounds
    may be infinite and the covariance singular. An empty box gives −inf.

    Args:
        points: Quasi-random points. The error falls a little faster than one over their root.
        pivots: How many variables to integrate jointly; the rest count as independent given those.
            `None` takes all, which is right for any covariance. Fewer are faster, and are right
            once they leave little correlation, as on a smooth covariance.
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
    require_count("points", points, 1, MAX_POINTS)
    require_count("pivots", size if pivots is None else pivots, 0)
    low, high, centre = (jnp.broadcast_to(vector, (size,)) for vector in vectors)
    return log_probability(
        low - centre, high - centre, Dense(matrix), points=points, pivots=pivots, tilted=True
    )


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
    joined: Int[ArrayLike, ""] | None = None,
) -> Float[Array, ""]:
    """The same for a centred Gaussian whose scale is log-normal, with `tails` the σ of its log.

    Unless it is `tilted`, log p far out in a tail comes out about 1% too low, and sooner.
    `joined` gives the value that fewer pivots would, without compiling for each number.
    """
    size = len(lower)
    pivots = 0 if size == 1 else size if pivots is None else min(pivots, size)
    variance = covariance.variance
    certain = variance < jnp.finfo(lower.dtype).tiny
    precision = jnp.where(certain, 0, jax.lax.rsqrt(jnp.where(certain, 1, variance)))
    empty = jnp.where(certain, (lower > 0) | (upper < 0), lower >= upper).any()
    invalid = (jnp.isnan(lower) | jnp.isnan(upper) | ~(variance >= 0)).any()
    lower, upper = _standardise(lower, precision, -FAR), _standardise(upper, precision, FAR)

    frozen, frozen_precision = jax.lax.stop_gradient((covariance, precision))

    def correlation(index: Array) -> Array:
        return frozen.row(index) * frozen_precision[index] * frozen_precision

    if isinstance(covariance, Dense):
        tightest = argmax(-Interval.of(*jax.lax.stop_gradient((lower, upper))).log_mass)
        lower, upper = _merge_twins(lower, upper, tightest, correlation(tightest))
    factor = factorise(*jax.lax.stop_gradient((lower, upper)), correlation, pivots, joined)
    rows = covariance.rows(factor.order) * precision[factor.order, None] * precision
    cube = _sobol(points, pivots + 1)
    shares = jnp.asarray(cube[:-1], lower.dtype)
    stretch = jnp.exp(tails * jnp.asarray(ndtri(cube[-1]), lower.dtype))
    tilt = jnp.zeros(pivots, lower.dtype)
    if tilted and pivots > 1:
        tilt = minimax_tilt(*jax.lax.stop_gradient((lower, upper)), factor)
    value = integrate(lower, upper, rows, factor, shares, stretch, tilt)
    return jnp.where(invalid, jnp.nan, jnp.where(empty, -jnp.inf, value))


def _standardise(bound: Array, precision: Array, unbounded: float) -> Array:
    # Infinities go before the product, or its gradient is NaN.
    finite = jnp.isfinite(bound) & (precision > 0)
    return jnp.where(
        finite, jnp.clip(jnp.where(finite, bound, 0) * precision, -FAR, FAR), unbounded
    )


def _merge_twins(
    lower: Array, upper: Array, index: Array, correlation: Array
) -> tuple[Array, Array]:
    """Fold the bounds of exact copies of one variable into its own, so that rank one is exact."""
    twin = abs(correlation) >= 1 - 4 * jnp.finfo(lower.dtype).eps
    low = jnp.where(twin, jnp.where(correlation > 0, lower, -upper), -FAR).max()
    high = jnp.where(twin, jnp.where(correlation > 0, upper, -lower), FAR).min()
    twin &= low < high
    own = jnp.arange(len(lower)) == index
    return (
        jnp.where(twin, jnp.where(own, low, -FAR), lower),
        jnp.where(twin, jnp.where(own, high, FAR), upper),
    )


@cache
def _sobol(points: int, dimension: int) -> Float[np.ndarray, "dimension points"]:
    """Scrambled Sobol points, unrelated between sizes. The last coordinate is the best spread."""
    from scipy.stats import qmc

    cube = qmc.Sobol(dimension, rng=points).random_base2((points - 1).bit_length())[:points]
    return np.roll(cube.T, -1, axis=0).clip(1e-7, 1 - 1e-7)
