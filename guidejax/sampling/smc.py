"""Adaptive tempered sequential Monte Carlo."""

from typing import ClassVar

import numpy as np
from blackjax.smc.ess import ess_solver
from blackjax.smc.solver import dichotomy
from jaxtyping import Array, Float, PRNGKeyArray
from scipy.special import logsumexp, softmax

from guidejax.errors import require_count
from guidejax.runtime.compiling import jit
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import generator, next_key
from guidejax.sampling.base import Density, Draws, Sampler
from guidejax.sampling.population import Tuning, move, resample

KEPT = 0.35  # The share of particles that stay effective at each stage.
BLOCKS = 8


class SMC(Sampler):
    """Carries particles from the prior to the posterior, so separate regions keep their weights.

    An easy target takes one stage. Proposals come from a mixture fitted to the particles.

    Args:
        particles: Also the number of draws.
        moves: The most Metropolis steps in a stage. By default it grows with the dimension.
        stages: The most stages.
    """

    points: ClassVar[int] = 32
    particles: int = 2048
    moves: int | None = None
    stages: int = 40

    def __check_init__(self) -> None:
        require_count("particles", self.particles, 8 * BLOCKS, 2**22)
        require_count("moves", 1 if self.moves is None else self.moves)
        require_count("stages", self.stages)

    def sample(self, density: Density, starts: np.ndarray, key: PRNGKeyArray) -> Draws:
        # The starts are left out: unweighted, they would bias the regions' weights.
        rng = generator(key)
        points = density.points(density.initial(next_key(rng), self.particles))
        moves = self.moves or 24 + starts.shape[1]
        power, tuning, log_evidence, stage = 0.0, Tuning(), 0.0, 0
        with progress("Sampling", 1) as advance:
            while power < 1:
                stage += 1
                values = np.where(points.violation == 0, points.log_likelihood, -1e30)
                step = float(_next_step(values - values.max(), 1 - power))
                last = stage == self.stages or step > 0.999 * (1 - power)
                step = 1 - power if last else max(step, 1e-18)
                power = 1.0 if last else power + step
                log_evidence += logsumexp(step * values.astype(float)) - np.log(len(values))
                points = resample(points, softmax(step * values.astype(float)), rng)
                effort = (
                    {"moves": 2 * moves, "memory": 0.2} if last else {"moves": moves, "memory": 0.5}
                )
                points, tuning, left = move(points, density, rng, tuning, power=power, **effort)
                advance(step)
        # Relatives lie side by side, so blocks of particles stand in for independent chains.
        positions = points.position[: self.particles // BLOCKS * BLOCKS]
        statistics = {"stages": stage, "log_evidence": float(log_evidence), "memory": left}
        return Draws(positions.reshape(BLOCKS, -1, positions.shape[1]), 0, statistics)


@jit
def _next_step(log_likelihoods: Float[Array, " n"], most: float) -> Float[Array, ""]:
    # Centred values can still be huge, so the search is given room to halve its way down.
    def solver(*arguments: object) -> Array:
        return dichotomy(*arguments, eps=1e-2, max_iter=80)

    return ess_solver(lambda values: values, log_likelihoods, KEPT, most, solver)
