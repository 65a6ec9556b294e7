"""Moving a latent vector along the solver's gradient until its image meets a target."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from guidejax.thermal.fields import field_conductivity
from guidejax.thermal.generators import Generator
from guidejax.thermal.layers import Condition
from guidejax.thermal.measurement import TOLERANCE, map_solves
from guidejax.thermal.model import Latent, lay_out

MAX_STEPS = 16
# A unit step moves the condition this far, and the noise by one standard deviation.
CONDITION_UNIT = 0.1
_DAMPING = 1e-6


class _Search(NamedTuple):
    best: Latent
    miss: Float[Array, ""]
    direction: Latent
    radius: Float[Array, ""]
    steps: Int[Array, ""]


def refine_latents(
    latents: Float[Array, "n latent"], generator: Generator, target: Condition, goal: Array
) -> Float[Array, "n latent"]:
    """Gauss-Newton in a trust region, until kx and ky are within `goal` or the steps run out.

    There are two equations and many unknowns. Each step is the shortest that solves them, so the
    image keeps its character.
    """
    unit = jnp.ones(latents.shape[1], latents.dtype).at[:2].set(CONDITION_UNIT)

    def error(latent: Latent) -> Float[Array, " 2"]:
        return field_conductivity(lay_out(latent, generator).field(), TOLERANCE) / target - 1

    def step(search: _Search) -> _Search:
        length = jnp.linalg.norm(search.direction)
        taken = jnp.minimum(length, search.radius)
        trial = search.best + unit * search.direction * taken / jnp.maximum(length, 1e-12)
        residual, pull_back = jax.vjp(error, trial)
        slopes = unit * jax.lax.map(pull_back, jnp.eye(2, dtype=residual.dtype))[0]
        miss = jnp.abs(residual).max()
        moved = _Search(
            trial, miss, _shortest_step(slopes, residual), 1.5 * search.radius, search.steps + 1
        )
        stayed = search._replace(radius=0.4 * taken, steps=search.steps + 1)
        return jax.tree.map(lambda a, b: jnp.where(miss < search.miss, a, b), moved, stayed)

    def refine(latent: Latent) -> Latent:
        miss, radius = jnp.array([jnp.inf, 0.5], latent.dtype)
        start = _Search(latent, miss, jnp.zeros_like(latent), radius, jnp.int32(0))
        return jax.lax.while_loop(lambda s: (s.miss > goal) & (s.steps < MAX_STEPS), step, start)[0]

    return map_solves(refine, latents)


def _shortest_step(slopes: Float[Array, "2 latent"], residual: Float[Array, " 2"]) -> Latent:
    a, d = jnp.sum(slopes**2, 1) + _DAMPING
    b = jnp.sum(slopes[0] * slopes[1])
    first, second = residual / (a * d - b * b)
    return (b * second - d * first) * slopes[0] + (b * first - a * second) * slopes[1]
