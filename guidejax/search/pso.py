"""Particle swarm optimisation, with the constants of Sec. 4.4."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from guidejax.errors import require_count
from guidejax.runtime.batching import batch_map
from guidejax.runtime.compiling import jit

CHUNK = 64
MARGIN = 1e-5  # Off the cube's faces, where a bijection to free coordinates is infinite.

Objective = Callable[[Float[Array, " d"]], Float[Array, ""]]


class Swarm(NamedTuple):
    position: Float[Any, "swarms particles d"]
    velocity: Float[Any, "swarms particles d"]
    best: Float[Any, "swarms particles d"]
    best_value: Float[Any, "swarms particles"]
    iteration: Int[Any, ""]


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

    def start(self, positions: Float[Any, "n d"], values: Float[Any, " n"]) -> Swarm:
        """Deal scored points of the cube out to the swarms in turn."""
        return _start(positions, values, self.swarms)

    def fly(self, swarm: Swarm, values: Float[Any, " n"], key: PRNGKeyArray) -> Swarm:
        """One iteration, given the objective's `values` at the swarm's present positions."""
        return _fly(swarm, values, key, (self.inertia, self.cognitive, self.social))

    def maximise(
        self, objective: Objective, starts: Float[np.ndarray, "n d"], key: PRNGKeyArray
    ) -> Iterator[Swarm]:
        """Yield the swarms at each iteration. `objective` is a pytree, and −inf where barred."""
        swarm = self.start(starts, np.full(len(starts), -np.inf))
        for _ in range(self.iterations):
            positions = np.reshape(np.asarray(swarm.position), starts.shape)
            swarm = self.fly(swarm, batch_map(_value, positions, objective, chunk=CHUNK), key)
            yield swarm


def _value(position: Float[Array, " d"], objective: Objective) -> Float[Array, ""]:
    return objective(position)


@partial(jit, static_argnums=2)
def _start(positions: Float[Array, "n d"], values: Float[Array, " n"], swarms: int) -> Swarm:
    best = positions.reshape(-1, swarms, positions.shape[1]).swapaxes(0, 1).clip(MARGIN, 1 - MARGIN)
    velocity = (jnp.roll(best, 1, axis=1) - best) / 4
    return Swarm(best, velocity, best, values.reshape(-1, swarms).T, jnp.zeros((), int))


@jit
def _fly(
    swarm: Swarm, values: Float[Array, " n"], key: PRNGKeyArray, constants: tuple[Array, ...]
) -> Swarm:
    """v ← inertia v + cognitive r₁ (own best − x) + social r₂ (swarm's best − x); x ← x + v."""
    inertia, cognitive, social = constants
    position, values = swarm.position, values.reshape(swarm.best_value.shape)
    best = jnp.where((values > swarm.best_value)[..., None], position, swarm.best)
    best_value = jnp.fmax(values, swarm.best_value)
    leader = jnp.take_along_axis(best, best_value.argmax(1)[:, None, None], axis=1)
    key = jax.random.fold_in(key, swarm.iteration)
    pulls = jax.random.uniform(key, (2, *position.shape), position.dtype)
    velocity = (
        inertia * swarm.velocity
        + cognitive * pulls[0] * (best - position)
        + social * pulls[1] * (leader - position)
    )
    moved = jnp.clip(position + velocity, MARGIN, 1 - MARGIN)
    return Swarm(moved, moved - position, best, best_value, swarm.iteration + 1)
