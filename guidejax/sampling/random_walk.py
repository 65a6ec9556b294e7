"""Random-walk Metropolis (Sec. 4.6)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from guidejax.errors import require_count
from guidejax.sampling.base import Density, Particle
from guidejax.sampling.chains import Chains, Positions
from guidejax.sampling.metropolis import metropolis, or_redraw

WINDOWS = 8  # The warm-up estimates the covariance so many times.
ACCEPTANCE = 0.25
LEARNING_RATE = 0.2  # Of the logarithm of the scale.
FIRST_SCALE, GAUSSIAN_SCALE = 0.3, 2.38  # Times 1 / √d.
CARRIED_OVER = (
    0.1  # The share of the last proposal's covariance that keeps the next from collapsing.
)


class RandomWalk(Chains):
    """Gaussian steps with the burn-in's covariance times (2.38 / √d)² (Eq. 18).

    That scale suits a Gaussian, so it is then nudged toward a quarter of the steps accepted.

    Args:
        thin: Steps for each draw, in the warm-up too.
    """

    points: ClassVar[int] = 32
    group: ClassVar[int] = 32
    cpu_chains: ClassVar[int] = 64
    chains: int | None = None
    warmup: int = 80
    draws: int = 100
    thin: int = 16

    def __check_init__(self) -> None:
        require_count("thin", self.thin)

    def adapt(
        self, density: Density, positions: Positions, key: PRNGKeyArray
    ) -> tuple[Positions, PyTree]:
        chains, size = positions.shape
        steps = self.warmup * self.thin // WINDOWS

        def window(state: PyTree, key: PRNGKeyArray) -> tuple[PyTree, Array]:
            def walk(walkers: PyTree, keys: PRNGKeyArray) -> tuple[PyTree, Array]:
                particles, scale = walkers
                step = jax.vmap(_step, (None, 0, None, 0))
                particles, excess_acceptance = step(density, particles, scale * shape, keys)
                return (
                    particles,
                    scale * jnp.exp(LEARNING_RATE * excess_acceptance.mean()),
                ), particles.position

            particles, scale, shape = state
            keys = jax.random.split(key, (steps, chains))
            (particles, scale), path = jax.lax.scan(walk, (particles, scale), keys)
            # Each chain about its own mean: they may sit in separate regions.
            centred = (path - path.mean(0)).reshape(-1, size)
            covariance = centred.T @ centred / len(centred)
            covariance += CARRIED_OVER * (scale * shape) @ (scale * shape).T + 1e-12 * jnp.eye(size)
            return (
                particles,
                jnp.array(GAUSSIAN_SCALE / size**0.5),
                _root(covariance),
            ), scale * shape

        start = (
            jax.vmap(density.evaluate)(positions),
            jnp.array(FIRST_SCALE / size**0.5),
            jnp.eye(size),
        )
        (particles, *_), roots = jax.lax.scan(window, start, jax.random.split(key, WINDOWS))
        return particles.position, jnp.broadcast_to(roots[-1], (chains, size, size))

    def run(
        self, density: Density, position: Float[Array, " d"], tuning: PyTree, keys: PRNGKeyArray
    ) -> tuple[Array, Array]:
        def draw(particle: Particle, key: PRNGKeyArray) -> tuple[Particle, Array]:
            keys = jax.random.split(key, self.thin)
            particle, _ = jax.lax.scan(
                lambda at, key: _step(density, at, tuning, key), particle, keys
            )
            return particle, particle.position

        return jax.lax.scan(draw, density.evaluate(position), keys)[1], jnp.zeros(len(keys), bool)


def _step(
    density: Density, particle: Particle, root: Float[Array, "d d"], key: PRNGKeyArray
) -> tuple[Particle, Float[Array, ""]]:
    """The next particle, and by how much the step beat the wanted acceptance."""
    noise, gibbs, accepting = jax.random.split(key, 3)
    kick = root @ jax.random.normal(noise, particle.position.shape, root.dtype)
    proposal = particle.position + kick, jnp.zeros((), root.dtype)
    uniforms = jax.random.uniform(gibbs, (3,), root.dtype)
    proposal, kept = or_redraw(uniforms, particle.position, proposal, density.stepped)
    particle, accepted = metropolis(accepting, particle, proposal, density)
    return particle, kept * (accepted - ACCEPTANCE)


def _root(covariance: Float[Array, "d d"]) -> Float[Array, "d d"]:
    std = jnp.sqrt(covariance.diagonal())
    correlation = covariance / std / std[:, None] + 1e-5 * jnp.eye(len(std))
    return std[:, None] * jnp.linalg.cholesky(correlation)
