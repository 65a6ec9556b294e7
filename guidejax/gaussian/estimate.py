"""The mean of Genz's weights, with its standard error and its derivative."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from guidejax.gaussian.adjoint import gradient
from guidejax.gaussian.cholesky import OrderedFactor
from guidejax.gaussian.covariance import dot
from guidejax.gaussian.genz import Integrand

# The error comes from the spread among so many groups of successive points. With fewer it is
# noisy, and with more it overstates, since a small group is less evenly spread than the whole.
ERROR_GROUPS = 8


class Estimate(NamedTuple):
    """log p and its standard error, which is also the relative error of p."""

    log_probability: Float[Array, ""]
    error: Float[Array, ""]


@jax.custom_jvp
def integrate(
    lower: Float[Array, " k"],
    upper: Float[Array, " k"],
    pivot_rows: Float[Array, "r k"],
    factor: OrderedFactor,
    uniforms: Float[Array, "r n"],
    stretch: Float[Array, " n"],
    tilt: Float[Array, " r"],
) -> Estimate:
    """The estimate for a standardised box, in the caller's order. See `Integrand`.

    Derivatives are by the bounds and by `pivot_rows`, the pivots' rows of the correlation, which
    stand for the factor. The error has none.
    """
    integrand = Integrand(lower[factor.order], upper[factor.order], factor, uniforms, stretch, tilt)
    return _average(integrand.weigh()[1])


@integrate.defjvp
def _integrate_jvp(primals: tuple, tangents: tuple) -> tuple[Estimate, Estimate]:
    lower, upper, _, factor, *constants = primals
    integrand = Integrand(lower[factor.order], upper[factor.order], factor, *constants)
    draws, log_weights = integrand.weigh()
    places = jnp.zeros_like(factor.order).at[factor.order].set(jnp.arange(len(lower)))
    slopes = [slope[places].T for slope in gradient(integrand, draws, log_weights)]
    change = sum((slope * step).sum() for slope, step in zip(slopes, tangents[:3], strict=True))
    estimate = _average(log_weights)
    return estimate, Estimate(jnp.asarray(change), jnp.zeros_like(estimate.error))


def _average(log_weights: Float[Array, " n"]) -> Estimate:
    """log mean w, and the standard error of the groups' means relative to it. One point has NaN."""
    points, greatest = len(log_weights), log_weights.max()
    weights = jnp.exp(log_weights - greatest)
    mean = weights.mean()
    groups = min(ERROR_GROUPS, points)
    membership = np.arange(points) * groups // points == np.arange(groups)[:, None]
    deviations = dot(jnp.asarray(membership, weights.dtype), weights / mean - 1) / points
    error = jnp.sqrt(groups * (deviations**2).sum() / (groups - 1))
    return Estimate(jnp.minimum(greatest + jnp.log(mean), 0), error)
