"""Adaptive tempered sequential Monte Carlo.

BlackJAX's SMC gives every particle a fixed number of moves, and scores every proposal. This one
stops a stage once its particles have mixed, and skips the proposals that could not be accepted.
"""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, PRNGKeyArray

from guidejax.errors import require_count
from guidejax.runtime.control import numerics, repeat, special, while_loop
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import split, uniform
from guidejax.sampling.base import Density, Draws, Particle, Sampler
from guidejax.sampling.coordinates import to_cube
from guidejax.sampling.kernels import LEVEL_SET, density_operations
from guidejax.sampling.population import Goal, Level, Moved, Tuning, move, preferred_kernel

CHAINS = 8  # The blocks of particles that are reported as chains.
BLOCKS = 2 * CHAINS  # R-hat splits each chain in two.
LEAST_RISE, BISECTIONS = 1e-20, 12  # Of the search for a stage's power, on a logarithmic scale.
PARTICLES = 512, 2048  # The fewest and the most by default.
STEP_OPERATIONS = 2e9  # What scoring all of them may cost: about a tenth of a second of one core.
BASE_MOVES = 24  # What a stage may spend by default, with one more for each dimension.
STALLED = 0.999  # An allowance that shrinks by less has met a violation that no design avoids.
RULED_OUT = -1e30  # A log-likelihood that stands in for −inf, which would make the weights NaN.
LEAST_INSIDE = 0.2  # With a smaller share within the constraints, a stage first closes in on them.


class Pace(NamedTuple):
    """The share of particles that a stage keeps effective, and the correlation that it leaves."""

    kept: float
    correlation: float
    last_correlation: float


BRISK, CAREFUL = Pace(0.35, 0.55, 0.25), Pace(0.7, 0.35, 0.15)
# Blocks of relatives may differ as much as if the particles were only so many independent ones.
# Under the first number the pace turns careful. Under the second, R-hat is about to pass 1.05, and
# the last stage is repeated.
CAREFUL_UNDER, REPEAT_UNDER = 250, 180
MOST_REPEATS = 2
MOST_INDEPENDENT_SHARE = 0.35  # Of the particles. Even a good stage may leave no more.


class _Stage(NamedTuple):
    moved: Moved
    level: Level
    log_evidence: Float[Any, ""] = 0.0
    count: Int[Any, ""] = 0
    stalled: Bool[Any, ""] = np.False_
    at_full_power: Int[Any, ""] = 0


class SMC(Sampler):
    """Carries particles from the prior to the posterior, so separate regions keep their weights.

    Each stage raises the likelihood's power, resamples, and moves the particles. An easy target
    takes one stage.

    Args:
        particles: Also the number of draws. It is rounded down to a multiple of 16. By default
            it is 2,048, or as few as 512 where the likelihood is dear.
        moves: The most that a stage may spend on a particle, in likelihoods. The last stage may
            spend twice that. By default it grows with the dimension.
        stages: The most stages.
    """

    points: ClassVar[int] = 32
    regions: ClassVar[int] = 1
    traceable: ClassVar[bool] = True
    particles: int | None = None
    moves: int | None = None
    stages: int = 60

    def __check_init__(self) -> None:
        if self.particles is not None:
            require_count("particles", self.particles, 4 * BLOCKS, 2**22)
        if self.moves is not None:
            require_count("moves", self.moves)
        require_count("stages", self.stages)

    def sample(self, density: Density, starts: Any, key: PRNGKeyArray) -> Draws:
        # The starts are left out: unweighted, they would bias the regions' weights.
        drawing, key = split(key, 2)
        resampling, moving = split(key, 2)
        size = (self.particles or _default_size(density)) // BLOCKS * BLOCKS
        particles = density.evaluate_all(density.initial(drawing, size))
        moves = self.moves or BASE_MOVES + particles.position.shape[1]

        def advance(stage: _Stage) -> _Stage:
            particles, tuning, _ = stage.moved
            pace, count = _pace(stage.moved), stage.count + 1
            level, log_weights = _next_level(
                particles, stage.level, pace.kept, count == self.stages
            )
            particles = particles.take(_resample(log_weights, uniform(resampling, count, ())))
            last = level.power == 1
            correlation = numerics().where(last, pace.last_correlation, pace.correlation)
            goal = Goal(correlation, budget=moves * (1 + last))
            moved = move(moving, particles, density, tuning, level, goal)
            gained = special().logsumexp(log_weights) - np.log(len(log_weights))
            stalled = level.allowance > STALLED * stage.level.allowance
            return _Stage(
                moved,
                level,
                stage.log_evidence + gained,
                count,
                stalled,
                stage.at_full_power + last,
            )

        def goes_on(stage: _Stage) -> Bool[Any, ""]:
            may_repeat = stage.at_full_power <= MOST_REPEATS
            unsettled = may_repeat & _blocks_differ(stage.moved.particles, REPEAT_UNDER)
            unfinished = (stage.level.power < 1) | unsettled
            return unfinished & (stage.count < self.stages) & ~stage.stalled

        first = _Stage(Moved(particles, Tuning.first(density), 0.0), Level(0.0, allowance=np.inf))
        with progress("Sampling", None):
            end = while_loop(goes_on, advance, first)
        particles, tuning, correlation = end.moved
        statistics = {
            "stages": end.count,
            "log_evidence": end.log_evidence,
            "correlation": correlation,
            "moves": tuning.steps.sum(),
            "level_set_moves": tuning.steps[LEVEL_SET],
        }
        # Relatives lie side by side, so blocks of particles stand in for independent chains.
        chains = particles.position.reshape(CHAINS, -1, particles.position.shape[1])
        return Draws(chains, 0, statistics, particles)


def _default_size(density: Density) -> int:
    """The power of two nearest to what `STEP_OPERATIONS` pays for, within `PARTICLES`."""
    affordable = STEP_OPERATIONS / max(density_operations(density)[0], 1)
    return 2 ** round(np.log2(np.clip(affordable, *PARTICLES)))


def _pace(moved: Moved) -> Pace:
    """Careful once the particles keep something that moves do not change, such as their region.

    On a thin sheet that is so from the start: no move can jump there, so nothing lost is regained.
    """
    on_a_sheet = preferred_kernel(moved.tuning) == LEVEL_SET
    careful = on_a_sheet | _blocks_differ(moved.particles, CAREFUL_UNDER)
    return Pace(*numerics().where(careful, np.array(CAREFUL), np.array(BRISK)))


def _blocks_differ(particles: Particle, independent: int) -> Bool[Any, ""]:
    """Whether their means vary more than they would among so many independent particles."""
    cube = to_cube(particles.position)
    least = min(independent, MOST_INDEPENDENT_SHARE * len(cube))
    between = cube.reshape(BLOCKS, -1, cube.shape[1]).mean(1).var(0, ddof=1)
    return (between / BLOCKS > cube.var(0) / least).any()


def _next_level(
    particles: Particle, level: Level, kept: Any, final: Any
) -> tuple[Level, Float[Any, " n"]]:
    """The next level, and the log weights that carry the particles to it.

    While few particles meet the constraints, their allowance shrinks (subset simulation). Then the
    power rises, by as much as leaves the share `kept` of them effective.
    """
    xp = numerics()
    allowance = xp.sort(particles.violation)[int(LEAST_INSIDE * len(particles.violation))]
    # Where many particles tie at the last allowance, the next is the worst of the others.
    better = xp.where(particles.violation < level.allowance, particles.violation, -1).max()
    allowance = xp.where(better >= 0, xp.minimum(allowance, better), allowance)
    inside = particles.violation <= allowance
    values = xp.where(inside, xp.fmax(particles.log_likelihood, RULED_OUT), RULED_OUT)
    wanted = kept * (values > RULED_OUT).sum()

    def keeps_enough(rise: Any) -> Bool[Any, ""]:
        weights = xp.exp(rise * (values - values.max()))
        return weights.sum() ** 2 >= wanted * (weights**2).sum()

    def bisect(_: Any, bounds: tuple[Any, Any]) -> tuple[Any, Any]:
        middle = xp.sqrt(bounds[0]) * xp.sqrt(bounds[1])
        fits = keeps_enough(middle)
        return xp.where(fits, middle, bounds[0]), xp.where(fits, bounds[1], middle)

    rest = 1 - level.power
    rise, _ = repeat(BISECTIONS, bisect, (LEAST_RISE, rest))
    power = xp.where(final | keeps_enough(rest), 1, level.power + rise)
    power = xp.where(allowance > 0, level.power, power).astype(values.dtype)
    log_weights = xp.where(inside, (power - level.power) * values, -np.inf)
    return Level(power, allowance=allowance), log_weights


def _resample(log_weights: Float[Any, " n"], offset: Float[Any, ""]) -> Int[Any, " n"]:
    """Systematic resampling, which leaves relatives side by side."""
    xp, count = numerics(), len(log_weights)
    totals = xp.exp(log_weights - log_weights.max()).cumsum()
    return xp.searchsorted(totals / totals[-1], (xp.arange(count) + offset) / count)
