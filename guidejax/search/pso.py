"""Particle swarm optimisation, with the constants of Sec. 4.4."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from guidejax.errors import require_count
from guidejax.runtime.batching import batch_map

ROUND = 4  # Iterations between two chances to stop.
MARGIN = 1e-5  # Off the cube's faces, where a bijection to free coordinates is infinite.

Objective = Callable[[Float[Array, " d"]], Float[Array, ""]]


class Swarm(NamedTuple):
    position: Float[Any, "*swarms particles d"]
    velocity: Float[Any, "*swarms particles d"]
    best: Float[Any, "*swarms particles d"]
    best_value: Float[Any, "*swarms particles"]


class PSO(eqx.Module):
    """Independent swarms on the unit cube, each drawn toward its own best particle.

    Args:
        particles: In each swarm.
        swarms: Separate swarms settle in separate regions.
        iterations: The most; a support search stops as soon as it succeeds.
        polish: The most L-BFGS-B iterations from each swarm's best, if the swarms fall short.
    """

    particles: int = 80
    swarms: int = 4
    iterations: int = 60
    inertia: float = 0.729
    cognitive: float = 1.49445
    social: float = 1.49445
    polish: int = 40

    def __check_init__(self) -> None:
        require_count("particles", self.particles, 2, 2**16)
        require_count("swarms", self.swarms, 1, 2**10)
        require_count("iterations", self.iterations)
        require_count("polish", self.polish, 0)

    def maximise(
        self, objective: Objective, starts: Float[np.ndarray, "n d"], key: PRNGKeyArray
    ) -> Iterator[Swarm]:
        """Yield the swarms every few iterations. `objective` is a pytree, and −inf where barred."""
        position = starts.reshape(self.swarms, self.particles, -1).clip(MARGIN, 1 - MARGIN)
        velocity = (np.roll(position, 1, axis=1) - position) / 4
        swarms = Swarm(position, velocity, position, np.full(position.shape[:2], -np.inf))
        swarms = jax.tree.map(lambda leaf: leaf.astype(jnp.result_type(float)), swarms)
        for turn in range(-(-self.iterations // ROUND)):
            turn_key = jax.random.fold_in(key, turn)
            swarms = batch_map(_fly, swarms, self, objective, chunk=1, key=turn_key)
            yield swarms


def _fly(swarm: Swarm, key: PRNGKeyArray, settings: PSO, objective: Objective) -> Swarm:
    def step(swarm: Swarm, pulls: Float[Array, "2 particles d"]) -> tuple[Swarm, None]:
        position, velocity, best, best_value = swarm
        value = jax.vmap(objective)(position)
        better = value > best_value
        best, best_value = jnp.where(better[:, None], position, best), jnp.fmax(value, best_value)
        velocity = (
            settings.inertia * velocity
            + settings.cognitive * pulls[0] * (best - position)
            + settings.social * pulls[1] * (best[best_value.argmax()] - position)
        )
        moved = jnp.clip(position + velocity, MARGIN, 1 - MARGIN)
        return Swarm(moved, moved - position, best, best_value), None

    shape = ROUND, 2, *swarm.position.shape
    return jax.lax.scan(step, swarm, jax.random.uniform(key, shape, swarm.position.dtype))[0]
