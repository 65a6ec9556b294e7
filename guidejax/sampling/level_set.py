"""A move that follows the level sets of a density's residuals.

A narrow band pins a few combinations of the parameters and leaves the rest free, so the posterior
is a thin, curved sheet. Gaussian proposals fall off it, and its thickness limits the step of HMC.
Here only its curvature does.

In coordinates z where a flat prior is standard normal, the move draws a velocity v and follows
the energy (|z|² + |v|² + |g(z)|²) / 2, where g is the `Guide`. One step of size ε, with
t = tan(ε / 2) and J the Jacobian of g, is:

1. rotate (z, v) by the angle ε / 2, which is the exact motion under the prior;
2. v ← v − 2t Jᵀ (I + t² J Jᵀ)⁻¹ g;
3. rotate again.

Where g is soft, step 2 is a leapfrog's kick. Where it is stiff, step 2 reflects v in the sheet, as
in the Hug kernel of Ludkin and Sherlock, and stays stable however thin that is. Each part keeps
volume and the whole is reversible, so a Metropolis test at the end makes the move exact for any g.
The likelihood itself is computed only for that test, and is never differentiated.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from guidejax.runtime.control import numerics
from guidejax.runtime.linear import eigh, orthonormal
from guidejax.sampling.base import Density, Linearised, Particle
from guidejax.sampling.coordinates import flat_log_prior, from_normal, stretch, to_normal
from guidejax.sampling.metropolis import Proposal, metropolis

STEPS = 8  # Even, because the error that curvature causes changes sign at each step.
MOST_DIRECTIONS = 12
OVERSAMPLING = 3  # Directions that are looked at, for each one that is kept.
LEAST_VARIANCE = 0.1  # Of a residual. A one-sided limit's is near 0, yet its wall is not sheer.
# Forward derivatives, one for each coordinate, cost about half of reverse ones.
FORWARD_ADVANTAGE = 2


class Guide(NamedTuple):
    """g = `weights` r − `centre`, for residuals r. exp(−|g|² / 2) resembles the likelihood."""

    weights: Float[Array, "k m"]
    centre: Float[Array, " k"]

    @classmethod
    def fit(cls, positions: Float[Array, "n d"], linearised: Linearised) -> Guide:
        """Match the mean and covariance of the residuals of draws, where they are most confined.

        With r whitened, let ω² be an eigenvalue of the draws' mean J Jᵀ. If r were linear, the
        prior would give 1 / ω² of the unit precision there, and the likelihood the rest.
        """
        xp, normal = numerics(), to_normal(positions)
        residuals = xp.nan_to_num(linearised.residuals)
        jacobian = linearised.jacobian * stretch(positions, normal)[:, None]
        count, size, dimension = jacobian.shape
        slopes = jacobian.swapaxes(0, 1).reshape(size, -1) / count**0.5
        # A random sketch finds the few combinations of a long vector r that respond to z at all.
        shape = size, min(size, OVERSAMPLING * MOST_DIRECTIONS)
        sketch = np.random.default_rng(0).normal(size=shape).astype(slopes.dtype)
        basis = orthonormal(slopes @ (slopes.T @ sketch))
        centred = (residuals - residuals.mean(0)) @ basis
        variances, axes = eigh(centred.T @ centred / count)
        whitener = (basis @ axes / xp.sqrt(variances.clip(0) + LEAST_VARIANCE)).T
        stiffness, turned = eigh((whitener @ slopes) @ (whitener @ slopes).T)
        kept = directions(size, dimension)
        stiffness, weights = stiffness[-kept:].clip(1), turned[:, -kept:].T @ whitener
        # The prior pulls the draws toward z = 0, so the likelihood's centre lies beyond their mean.
        pull = weights @ xp.einsum("nmd,nd->m", jacobian, normal) / count
        centre = weights @ residuals.mean(0) + pull / (stiffness - 1).clip(1)
        scale = xp.sqrt(1 - 1 / stiffness)
        return cls(scale[:, None] * weights, scale * centre)


def directions(residuals: int, dimension: int) -> int:
    """How many entries a guide has."""
    return min(residuals, dimension, MOST_DIRECTIONS)


class Info(NamedTuple):
    is_accepted: Bool[Array, ""]


def init(position: Float[Array, " d"], density: Density) -> Particle:
    """The state of a chain at this position."""
    return density.evaluate(position)


def build_kernel() -> Callable[..., tuple[Particle, Info]]:
    """The move for one chain, in the shape of BlackJAX's kernels.

    `SMC` calls `propose` itself, so as to score a whole population's proposals in one batch.
    """

    def kernel(
        key: PRNGKeyArray, state: Particle, density: Density, guide: Guide, step_size: Any
    ) -> tuple[Particle, Info]:
        proposing, accepting = jax.random.split(key)
        proposal = propose(proposing, state.position, density, guide, step_size)
        state, is_accepted = metropolis(accepting, state, proposal, density)
        return state, Info(is_accepted)

    return kernel


def propose(
    key: PRNGKeyArray,
    position: Float[Array, " d"],
    density: Density,
    guide: Guide,
    step_size: Any,
    allowance: Any = 0.0,
) -> Proposal:
    """The end of one path, for `metropolis`. Discrete coordinates stay where they are.

    The path bounces off the wall at which the constraints' violation exceeds `allowance`.
    """
    moves = ~density.discrete
    cos, sin, tan = (function(step_size / 2) for function in (jnp.cos, jnp.sin, jnp.tan))

    def rotate(normal: Array, velocity: Array) -> tuple[Array, Array]:
        turned = jnp.where(moves, cos * normal + sin * velocity, normal)
        return turned, moves * (cos * velocity - sin * normal)

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        normal, velocity = rotate(*state)
        free = from_normal(normal)
        scale = moves * stretch(free, normal)
        values, jacobian = _linearise(density, guide, free)
        violation, slope = jax.value_and_grad(lambda at: density.prior_terms(at)[1])(free)
        jacobian, slope = jacobian * scale, jnp.where(violation > allowance, slope * scale, 0)
        matrix = jnp.eye(len(values), dtype=values.dtype) + tan**2 * jacobian @ jacobian.T
        right = jnp.stack([values, jacobian @ slope], axis=1)
        force, across = _solve(matrix, right).T @ jacobian
        # The wall's normal is taken within the sheet, so that a bounce does not leave it.
        velocity = _reflect(velocity - tan * force, slope - tan**2 * across) - tan * force
        return rotate(normal, velocity)

    start = to_normal(position), moves * jax.random.normal(key, position.shape, position.dtype)
    end = jax.lax.fori_loop(0, STEPS, step, start)
    moved = jnp.where(moves, from_normal(end[0]), position)
    energy_gained = sum(after**2 - before**2 for before, after in zip(start, end, strict=True)) / 2
    return moved, flat_log_prior(position) - flat_log_prior(moved) - jnp.sum(energy_gained)


def _linearise(
    density: Density, guide: Guide, position: Float[Array, " d"]
) -> tuple[Float[Array, " k"], Float[Array, "k d"]]:
    """The guide's value and its Jacobian."""

    def twice(at: Array) -> tuple[Array, Array]:
        values = guide.weights @ density.residuals(at) - guide.centre
        return values, values

    forward = len(position) <= FORWARD_ADVANTAGE * len(guide.centre)
    jacobian, values = (jax.jacfwd if forward else jax.jacrev)(twice, has_aux=True)(position)
    return values, jacobian


def _solve(matrix: Float[Array, "k k"], right: Float[Array, "k n"]) -> Float[Array, "k n"]:
    """Gauss–Jordan elimination, which runs for a whole batch at once where LAPACK would not.

    The matrix is positive definite, so it needs no pivoting.
    """
    size = len(matrix)

    def eliminate(index: Array, table: Array) -> Array:
        row = table[index] / table[index, index]
        own = jnp.arange(size)[:, None] == index
        return jnp.where(own, row, table - table[:, index, None] * row)

    return jax.lax.fori_loop(0, size, eliminate, jnp.hstack([matrix, right]))[:, size:]


def _reflect(velocity: Float[Array, " d"], normal: Float[Array, " d"]) -> Float[Array, " d"]:
    """The mirror image in the plane with this normal. A normal of 0 changes nothing."""
    squared = normal @ normal
    return velocity - 2 * normal * (normal @ velocity) / jnp.where(squared > 0, squared, 1)
