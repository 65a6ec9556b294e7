"""Botev's minimax tilting, which keeps the weights even when a box is improbable.

Untilted, a pivot is drawn with no regard for the bounds of those after it, and a few lucky points
carry all the weight. The tilt μ moves each pivot's normal toward where the later ones need it.
"""

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Bool, Float, PyTree

from guidejax.gaussian.cholesky import OrderedFactor
from guidejax.gaussian.covariance import dot
from guidejax.gaussian.interval import Interval

# A box is tilted once a rough −log p exceeds either limit. Evenly spread points make up for uneven
# weights in few dimensions, but not in many. A box within both keeps its speed and exact gradient.
SURPRISE_LIMIT = 6.6  # One bound 3σ out on the wrong side.
SURPRISE_TIMES_PIVOTS_LIMIT = 200.0

MAX_NEWTON_STEPS = 25
NEWTON_TOLERANCE = 0.05  # In standard deviations. A tilt need only be near the best one.
LINEAR_TOLERANCE = 1e-4
# The truncated variance only sets Newton's step, and a floor under it damps the step. Beyond
# `DEEP_TAIL` standard deviations it is under the floor, and its formula is mostly rounding.
DEEP_TAIL = 10.0
VARIANCE_RANGE = (DEEP_TAIL**-2, 1 - 1e-6)


def minimax_tilt(
    lower: Float[Array, " k"], upper: Float[Array, " k"], factor: OrderedFactor
) -> Float[Array, " r"]:
    """The tilt that makes the greatest weight least. Zero if it is not needed, or not found.

    With L and s as in `genz.py`, let a pivot's pull g be the slope of its log mass by its shift.
    At the saddle point of log w over z and μ, the tilt is μ = Lᵀ g, and each pivot is centred at
    x = K g before its bounds cut it. K is the correlation less diag(s²). Newton's method solves
    x = K g(x), with conjugate gradients for each step. It starts from the typical shifts: from 0
    it takes twice the steps, and on a smooth covariance it often diverges.
    """
    r = factor.pivots
    lower, upper = lower[factor.order[:r]], upper[factor.order[:r]]
    loadings, scale = factor.loadings[:r], factor.scale[:r]

    def centre_for(pull: Array) -> Array:
        tilt = dot(pull, loadings)
        return dot(loadings, tilt + scale * pull) + scale * tilt

    def newton_step(state: PyTree) -> PyTree:
        centre, _, _, steps = state
        a, b = (lower - centre) / scale, (upper - centre) / scale
        mean, variance = _truncated_moments(a, b)
        # The slope of g is −root², and splitting it so makes the linear system symmetric.
        pull, root = mean / scale, jnp.sqrt(1 - variance) / scale
        residual = root * (centre_for(pull) - centre)

        def system(change: Array) -> Array:
            return change + root * centre_for(root * change)

        change, _ = cg(system, residual, tol=LINEAR_TOLERANCE, maxiter=r)
        pull -= root * change
        # On overflow `cg` returns 0, which would pass for convergence.
        solved = abs(system(change) - residual).max() <= abs(residual).max() / 2
        step_size = abs(change).max() + jnp.where(solved, 0, jnp.inf)
        return centre_for(pull), pull, step_size, steps + 1

    def unsettled(state: PyTree) -> Array:
        *_, step_size, steps = state
        return needed & (step_size >= NEWTON_TOLERANCE) & (steps < MAX_NEWTON_STEPS)

    typical = factor.typical_shift[:r]
    needed = _needs_tilt((lower - typical) / scale, (upper - typical) / scale)
    start = typical, jnp.zeros_like(scale), jnp.array(jnp.inf, scale.dtype), jnp.array(0)
    _, pull, step_size, _ = jax.lax.while_loop(unsettled, newton_step, start)
    return jnp.where(step_size < NEWTON_TOLERANCE, dot(pull, loadings), 0)


def _needs_tilt(a: Float[Array, " r"], b: Float[Array, " r"]) -> Bool[Array, ""]:
    """Whether the product of the pivots' masses within these bounds, a rough p, is small."""
    surprise = -Interval.of(a, b).log_mass.sum()
    return surprise > min(SURPRISE_LIMIT, SURPRISE_TIMES_PIVOTS_LIMIT / len(a))


def _truncated_moments(a: Array, b: Array) -> tuple[Array, Array]:
    """The mean of a standard normal between a and b, and its variance within `VARIANCE_RANGE`."""
    interval = Interval.of(a, b)
    at_a, at_b = interval.densities()
    mean = at_a - at_b
    variance = jnp.where(interval.near < -DEEP_TAIL, 0, 1 + a * at_a - b * at_b - mean**2)
    return mean, jnp.clip(variance, *VARIANCE_RANGE)
