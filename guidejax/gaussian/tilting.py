"""Botev's minimax tilting, which keeps the weights even when a box lies far out in a tail."""

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Float, PyTree

from guidejax.gaussian.cholesky import Factor
from guidejax.gaussian.covariance import dot
from guidejax.gaussian.interval import Interval

TAIL = 3.0  # Nearer than this many σ, plain Genz is as good and nothing is spent here.
NEWTON_STEPS = 25
SETTLED = 0.05


def minimax_tilt(
    lower: Float[Array, " k"], upper: Float[Array, " k"], factor: Factor
) -> Float[Array, " r"]:
    """The mean for each pivot's normal at the saddle point. Zero if that is not found.

    There, each pivot is centred where the others' pulls, the slopes of their log masses, put it.
    """
    order = factor.order
    lower, upper, scale = lower[order], upper[order], factor.scale[order]
    loadings = factor.loadings[:, order]

    def coupling(pull: Array) -> Array:
        """The correlation times `pull`, less each pivot's own conditional variance."""
        tilt = dot(loadings, pull)
        return dot(tilt + scale * pull, loadings) + scale * tilt

    def newton(state: PyTree) -> PyTree:
        centre, _, _, steps = state
        a, b = (lower - centre) / scale, (upper - centre) / scale
        at_a, at_b = Interval.of(a, b).densities()
        mean = at_a - at_b
        variance = jnp.clip(1 + a * at_a - b * at_b - mean**2, 1e-3, 1 - 1e-6)
        root = jnp.sqrt(1 - variance) / scale
        pull = mean / scale
        residual = coupling(pull) - centre
        change, _ = cg(
            lambda y: y + root * coupling(root * y), root * residual, tol=1e-4, maxiter=len(order)
        )
        pull -= root * change
        return coupling(pull), pull, abs(change).max(), steps + 1

    def unsettled(state: PyTree) -> Array:
        return far_out & ~(state[2] < SETTLED) & (state[3] < NEWTON_STEPS)

    far_out = (jnp.maximum(lower, -upper) > TAIL).any()
    zeros = jnp.zeros_like(scale)
    start = zeros, zeros, jnp.array(jnp.inf, scale.dtype), jnp.array(0)
    _, pull, change, _ = jax.lax.while_loop(unsettled, newton, start)
    return jnp.where(change < SETTLED, dot(loadings, pull), 0)
