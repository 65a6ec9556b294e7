"""Draws from a space's prior, however small a part of the cube its constraints leave."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from guidejax.errors import InputError
from guidejax.problem.chart import Chart
from guidejax.runtime.control import numerics, when, while_loop
from guidejax.runtime.seeds import next_key, split, uniform
from guidejax.sampling.base import Density, Particle
from guidejax.sampling.coordinates import flat_log_prior, from_cube, to_cube
from guidejax.sampling.population import Goal, Level, Tuning, move
from guidejax.sampling.smc import BLOCKS, RULED_OUT, SMC

POPULATION = 2048  # The least number of draws at a time.
REJECTION_ROUNDS = 100  # If these do not find enough, SMC takes over.
# Users take these draws for independent ones, so copies are moved apart more than a sampler's are.
THOROUGH = Goal(correlation=0.03, budget=60)

Cube = Float[Any, "n free"]


class _Prior(Density):
    """The flat prior on the cube, with the user's own prior, if any, as the likelihood."""

    highest_log_likelihood: ClassVar[float] = -RULED_OUT
    chart: Chart

    def evaluate(self, position: Float[Array, " free"]) -> Particle:
        cube = jax.nn.sigmoid(position)
        given = jnp.fmax(self.chart.log_prior(self.chart.offsets(cube), in_cube=True), RULED_OUT)
        return Particle(position, flat_log_prior(position), given, self.chart.violation(cube))

    def priors(self, positions: Float[Any, "n free"]) -> tuple[Any, Any]:
        """The chart works in NumPy too, which spares compiling for each space."""
        violation = self.chart.violation(to_cube(numerics().nan_to_num(positions)))
        return flat_log_prior(positions), violation.astype(positions.dtype)

    def evaluate_all(self, positions: Float[Any, "n free"], only: Any = None) -> Particle:
        if self.chart.prior is not None:
            return super().evaluate_all(positions, only)
        log_prior, violation = self.priors(positions)
        return Particle(positions, log_prior, numerics().zeros_like(log_prior), violation)

    def residuals(self, position: Float[Array, " free"]) -> Float[Array, " 0"]:
        return position[:0]

    def initial(self, key: PRNGKeyArray, n: int) -> Float[Any, "n free"]:
        return from_cube(uniform(key, 0, (n, self.chart.dimension)))

    @property
    def discrete(self) -> np.ndarray:
        return self.chart.discrete_mask

    @property
    def stepped(self) -> np.ndarray:
        return self.chart.stepped_mask


def draw(chart: Chart, n: int, rng: np.random.Generator) -> Cube:
    """Points of the cube, in float64. They are independent where rejection finds enough of them."""
    if chart.prior is None:
        cube, inside = _by_rejection(chart, n, lambda _, shape: rng.random(shape))
        if inside.all():
            return cube
    with jax.enable_x64():
        particles = _by_smc(chart, n, next_key(rng))
    cube = to_cube(particles.position)
    inside = chart.violation(cube) == 0
    if not inside.any():
        rules = list(dict.fromkeys(clause.text for clause in chart.region.clauses))
        rules += [] if chart.region.neighbourhood is None else ["staying near the runs"]
        raise InputError(
            f"The space is empty: no design within the bounds meets {'; '.join(rules)}. "
            "Loosen a bound or a constraint. What was inferred from the runs is dropped by "
            "--release (space.release() in Python)."
        )
    if not (inside := inside & (particles.log_likelihood > RULED_OUT)).any():
        raise InputError("The space is empty: the prior gives no weight to any design in it.")
    return np.resize(cube[inside], (n, chart.dimension))


def draw_positions(chart: Chart, n: int, key: PRNGKeyArray) -> Float[Any, "n free"]:
    """`draw` in a sampler's coordinates, as a pure function, for a space that is not empty."""
    rejecting, tempering = split(key, 2)

    def by_smc(_: Any = None) -> Float[Any, "n free"]:
        return _by_smc(chart, n, tempering).position[:n]

    if chart.prior is not None:
        return by_smc()
    if chart.region.is_box:
        return _Prior(chart).initial(rejecting, n)
    cube, inside = _by_rejection(chart, n, lambda turn, shape: uniform(rejecting, turn, shape))
    return when(~inside.all(), by_smc, from_cube(cube))


def _by_rejection(
    chart: Chart, n: int, uniforms: Callable[[Any, tuple[int, int]], Cube]
) -> tuple[Cube, Bool[Any, " n"]]:
    """Flat draws, and which meet the constraints. All do, unless those leave only a sliver."""
    xp, shape = numerics(), (max(n, POPULATION), chart.dimension)

    def add(state: tuple[Cube, Any, Any]) -> tuple[Cube, Any, Any]:
        cube, inside, turn = state
        new = uniforms(turn, shape)
        inside = xp.concatenate([inside, chart.violation(new) == 0])
        rows = xp.argsort(~inside, stable=True)[:n]
        return xp.concatenate([cube.astype(new.dtype), new])[rows], inside[rows], turn + 1

    def goes_on(state: tuple[Cube, Any, Any]) -> Bool[Any, ""]:
        return ~state[1].all() & (state[2] < REJECTION_ROUNDS)

    first = xp.full((n, chart.dimension), 0.5), xp.zeros(n, bool), 0
    return while_loop(goes_on, add, first)[:2]


def _by_smc(chart: Chart, n: int, key: PRNGKeyArray) -> Particle:
    """At least `n` particles, in a random order."""
    (sampling, moving), prior = split(key, 2), _Prior(chart)
    count = max(POPULATION, n + -n % BLOCKS)
    particles = SMC(count).sample(prior, None, sampling).particles
    assert particles is not None

    def move_apart(particles: Particle) -> Particle:
        return move(moving, particles, prior, Tuning.first(prior), Level(1.0), THOROUGH).particles

    particles = when((particles.violation == 0).all(), move_apart, particles)
    return particles.take(uniform(key, 0, (count,)).argsort())
