"""Moving a population of particles until it has forgotten where it started.

Each step takes the kernel that last gained the most for its cost, where the gain is the mean
squared distance that the particles moved, over that between two independent ones.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, PRNGKeyArray

from guidejax.runtime.control import numerics, where_rows, while_loop
from guidejax.sampling import kernels
from guidejax.sampling.base import Density, Particle, float_type
from guidejax.sampling.coordinates import to_cube
from guidejax.sampling.kernels import JITTER, LEVEL_SET, Step, Trial

BEST_GAIN = 0.4  # What a kernel can be hoped to gain in a step.
OPTIMISM = 1.1  # What an idle kernel's rate is multiplied by at each step, so that it is retried.
# Particles that have moved so many times as far as the goal should need are trapped in separate
# regions, and more steps would not lower their correlation.
PATIENCE = 2.0
LEARNING_RATE = 3.0  # Of the logarithm of a step size.
# Below this rate a step shrinks, since so few moves cannot show which size is best.
LEAST_ACCEPTANCE = 0.1
FIRST_STEP_SIZES, FIRST_FRESH_SHARES = (0.5, 0.5, 0.2), (0.5, 0.5, 0.0)  # By kernel.
LEAST_STEP = 1e-5
FRESH_SHARES = 0.05, 0.9  # The least and the most.
LEAST_RATE = 1e-6  # Even a kernel that gained nothing is tried again in the end.
TINY = 1e-20


class Level(NamedTuple):
    """The density prior × likelihood^`power`, cut off outside two limits.

    The log-likelihood is at least `floor`, and the constraints' violation at most `allowance`.
    """

    power: Float[Any, ""]
    floor: Float[Any, ""] = -np.inf
    allowance: Float[Any, ""] = 0.0


class Goal(NamedTuple):
    """Stop at this `correlation` with the start, or at the cost of so many likelihoods each."""

    correlation: Float[Any, ""]
    budget: Float[Any, ""]


class Tuning(NamedTuple):
    """What is known of each kernel. Pass it from one `move` to the next.

    Attributes:
        fresh_share: The share of a mixture's proposals that are new draws.
        rate: The gain for each unit of cost.
        best_rate: The most that its rate is taken to be.
        steps: How many it has taken. Their total tells the steps' random numbers apart.
    """

    step_size: Float[Any, " kernels"]
    fresh_share: Float[Any, " kernels"]
    rate: Float[Any, " kernels"]
    best_rate: Float[Any, " kernels"]
    cost: Float[Any, " kernels"]
    steps: Int[Any, " kernels"]

    @classmethod
    def first(cls, density: Density, level_sets: Any = True) -> Tuning:
        """Before any step. Without `level_sets`, only the mixtures are ever tried."""
        xp = numerics()
        costs = kernels.costs(density)
        best_rates = BEST_GAIN / costs * (level_sets | (np.arange(len(costs)) != LEVEL_SET))
        first = [FIRST_STEP_SIZES, FIRST_FRESH_SHARES, best_rates, best_rates, costs]
        return cls._make([*xp.array(first, float_type()), xp.zeros(len(costs), np.int32)])


class Moved(NamedTuple):
    """The particles, the kernels' new tuning, and the correlation with the start that is left."""

    particles: Particle
    tuning: Tuning
    correlation: Float[Any, ""]


class _Moving(NamedTuple):
    moved: Moved
    spent: Float[Any, ""]
    gained: Float[Any, ""]
    needs_gibbs: Bool[Any, ""]


def move(
    key: PRNGKeyArray,
    particles: Particle,
    density: Density,
    tuning: Tuning,
    level: Level,
    goal: Goal,
) -> Moved:
    """Take Metropolis steps that leave `level` invariant. Relatives must lie side by side."""

    def goes_on(state: _Moving) -> Bool[Any, ""]:
        # Free particles would be left with a correlation of about exp(−gained).
        is_trapped = state.gained > -PATIENCE * numerics().log(goal.correlation)
        return (
            (state.moved.correlation > goal.correlation) & (state.spent < goal.budget) & ~is_trapped
        )

    def advance(state: _Moving) -> _Moving:
        before, tuning, _ = state.moved
        step = _next_step(tuning, state.needs_gibbs)
        trial = kernels.propose(key, before.position, density, step, level.allowance)
        after, scored = _accept(before, trial, density, level)
        cost = tuning.cost[step.kernel] + scored
        gains = _gains(before, after)
        tuning = _retuned(tuning, step, trial, gains, cost)
        # Only the mixtures' steps change discrete coordinates, so they get every other turn.
        needs_gibbs = (step.kernel == LEVEL_SET) & density.stepped.any()
        moved = Moved(after, tuning, _correlation(particles, after, level))
        return _Moving(moved, state.spent + cost, state.gained + gains.mean(), needs_gibbs)

    with jax.default_matmul_precision("highest"):
        return while_loop(
            goes_on, advance, _Moving(Moved(particles, tuning, 1.0), 0.0, 0.0, False)
        ).moved


def preferred_kernel(tuning: Tuning, needs_gibbs: Bool[Any, ""] = False) -> Int[Any, ""]:
    """The one with the highest rate of gain, as measured or at best."""
    xp = numerics()
    barred = needs_gibbs & (xp.arange(len(tuning.rate)) == LEVEL_SET)
    return xp.where(barred, 0, xp.minimum(tuning.rate, tuning.best_rate)).argmax()


def _next_step(tuning: Tuning, needs_gibbs: Bool[Any, ""]) -> Step:
    kernel = preferred_kernel(tuning, needs_gibbs)
    return Step(tuning.steps.sum(), kernel, tuning.step_size[kernel], tuning.fresh_share[kernel])


def _accept(now: Particle, trial: Trial, density: Density, level: Level) -> tuple[Particle, Any]:
    """The particles after the Metropolis test, and the share whose likelihood it had to know."""
    log_prior, violation = density.priors(trial.position)

    def passes(log_likelihood: Any) -> Bool[Any, " n"]:
        rise = log_prior - now.log_prior + level.power * (log_likelihood - now.log_likelihood)
        within = (violation <= level.allowance) & (log_likelihood >= level.floor)
        return within & (rise > trial.threshold)

    might_pass = passes(density.highest_log_likelihood)
    proposed = density.evaluate_all(trial.position, only=might_pass)
    return where_rows(
        might_pass & passes(proposed.log_likelihood), proposed, now
    ), might_pass.mean()


def _gains(before: Particle, after: Particle) -> Float[Any, " n"]:
    """Each particle's squared move, as a share of the mean between two independent ones."""
    old, new = to_cube(before.position), to_cube(after.position)
    return (new - old) ** 2 @ (1 / (old.var(0) + new.var(0) + TINY)) / old.shape[1]


def _retuned(
    tuning: Tuning, step: Step, trial: Trial, gains: Float[Any, " n"], cost: Any
) -> Tuning:
    """Shift the kernel's step size, and its share of fresh draws, toward what gained more."""
    xp = numerics()

    def mean(values: Any, weights: Any) -> Any:
        return (values * weights).sum() / (weights.sum() + TINY)

    shift = mean(trial.jitter, gains * trial.local)
    shortfall = (mean(gains > 0, trial.local) / LEAST_ACCEPTANCE - 1) / 2
    shift = xp.where(shortfall < 0, xp.minimum(shift, shortfall), shift)
    step_size = xp.clip(step.step_size * JITTER ** (LEARNING_RATE * shift), LEAST_STEP, 1)
    local, fresh = mean(gains, trial.local), mean(gains, trial.fresh)
    fresh_share = xp.clip(fresh**2 / (fresh**2 + local**2 + TINY), *FRESH_SHARES)
    used = xp.arange(len(tuning.steps)) == step.kernel
    return Tuning(
        xp.where(used, step_size, tuning.step_size).astype(gains.dtype),
        xp.where(used, fresh_share, tuning.fresh_share).astype(gains.dtype),
        xp.where(used, gains.mean() / cost + LEAST_RATE, OPTIMISM * tuning.rate),
        tuning.best_rate,
        tuning.cost,
        tuning.steps + used,
    )


def _correlation(before: Particle, after: Particle, level: Level) -> Float[Any, ""]:
    """That of the coordinates on average, or of the log-likelihood, or the share that is stuck."""
    xp = numerics()

    def correlations(first: Any, second: Any) -> Any:
        first, second = first - first.mean(0), second - second.mean(0)
        return (first * second).mean(0) / (first.std(0) * second.std(0) + TINY)

    def log_deficit(particles: Particle) -> Any:
        # The logarithm keeps a few very unlikely particles from deciding.
        values = level.power * particles.log_likelihood
        return xp.log1p(values.max() - values)

    positions = correlations(to_cube(before.position), to_cube(after.position))
    stuck = (before.position == after.position).all(1).mean()
    return xp.array(
        [positions.mean(), correlations(log_deficit(before), log_deficit(after)), stuck]
    ).max()
