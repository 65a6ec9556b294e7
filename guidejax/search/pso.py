"""Particle swarm optimisation, with the constants of Sec. 4.4."""

from typing import Any, NamedTuple

import equinox as eqx
from jaxtyping import Float, Int, PRNGKeyArray

from guidejax.errors import require_count
from guidejax.runtime.control import numerics
from guidejax.runtime.seeds import uniform

FACE_GAP = 1e-5  # Off the cube's faces, where a bijection to free coordinates is infinite.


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
        iterations: The most. A support search flies them only where its descents fall short.
        polish: The most L-BFGS-B iterations from the best points, before a target is refused.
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
        best = positions.reshape(self.particles, self.swarms, -1).swapaxes(0, 1)
        best = best.clip(FACE_GAP, 1 - FACE_GAP)
        velocity = (numerics().roll(best, 1, axis=1) - best) / 4
        position = (best + velocity).clip(FACE_GAP, 1 - FACE_GAP)
        return Swarm(position, velocity, best, values.reshape(self.particles, self.swarms).T, 0)

    def fly(self, swarm: Swarm, values: Float[Any, " n"], key: PRNGKeyArray) -> Swarm:
        """One iteration, given the values to maximise at the swarm's present positions x.

        v ← inertia v + cognitive r₁ (own best − x) + social r₂ (swarm's best − x), and x ← x + v,
        for uniform r₁ and r₂.
        """
        xp, position, values = numerics(), swarm.position, values.reshape(swarm.best_value.shape)
        best = xp.where((values > swarm.best_value)[..., None], position, swarm.best)
        best_value = xp.fmax(values, swarm.best_value)
        leader = best[xp.arange(self.swarms), best_value.argmax(1)][:, None]
        pulls = uniform(key, swarm.iteration, (2, *position.shape))
        velocity = (
            self.inertia * swarm.velocity
            + self.cognitive * pulls[0] * (best - position)
            + self.social * pulls[1] * (leader - position)
        )
        moved = (position + velocity).clip(FACE_GAP, 1 - FACE_GAP)
        return Swarm(moved, moved - position, best, best_value, swarm.iteration + 1)
