"""Draws from a space's prior, however small a part of the cube its constraints leave."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Array, Float
from scipy.special import softmax

from guidejax.errors import InputError
from guidejax.problem.chart import Chart
from guidejax.runtime.batching import batch_map

POPULATION = 2048
REJECTION_ROUNDS = 100
MAX_STAGES = 60
MOVES = 20

Cube = Float[np.ndarray, "n free"]


def draw(chart: Chart, n: int, rng: np.random.Generator) -> Cube:
    """Points of the cube. They are independent where rejection finds enough of them."""
    size = max(n, POPULATION)
    wanted = n if chart.prior is None else size
    found = np.empty((0, chart.dimension))
    for _ in range(REJECTION_ROUNDS):
        cube = rng.random((size, chart.dimension))
        found = np.vstack([found, cube[chart.violation(cube) == 0]])
        if len(found) >= wanted:
            break
    else:
        found = _close_in(chart, cube, rng)
    return (found if chart.prior is None else _temper(chart, found[:size], rng))[:n]


def _close_in(chart: Chart, cube: Cube, rng: np.random.Generator) -> Cube:
    """Subset simulation: keep the points that break the constraints least, and spread them."""
    for _ in range(MAX_STAGES):
        violation = chart.violation(cube)
        level = np.quantile(violation, 0.2, method="lower")

        def log_density(points: Cube, level: float = level) -> np.ndarray:
            return np.where(chart.violation(points) <= level, 0, -np.inf)

        cube = _move(rng.choice(cube[violation <= level], len(cube)), log_density, rng)
        if level == 0:
            return _move(cube, log_density, rng)
    rules = list(dict.fromkeys(clause.text for clause in chart.region.clauses))
    rules += [] if chart.region.neighbourhood is None else ["staying near the runs"]
    raise InputError(
        f"The space is empty: no design within the bounds meets {'; '.join(rules)}. "
        "Loosen a bound or a constraint. What was inferred from the runs is dropped by "
        "--release (space.release() in Python)."
    )


def _log_prior(cube: Float[Array, " free"], chart: Chart) -> Float[Array, ""]:
    return chart.log_prior(chart.offsets(cube), in_cube=True)


def _temper(chart: Chart, cube: Cube, rng: np.random.Generator) -> Cube:
    """Carry flat draws to the user's prior, in steps that keep half of them effective."""

    def log_prior(points: Cube) -> np.ndarray:
        values = batch_map(_log_prior, points, chart, chunk=POPULATION)
        return np.where(chart.violation(points) == 0, values, -np.inf).astype(float)

    power = 0.0
    while power < 1:
        values = log_prior(cube)
        if not (possible := np.isfinite(values)).any():
            raise InputError("The space is empty: the prior gives no weight to any design in it.")
        step = 1 - power
        while (softmax(step * values) ** 2).sum() * possible.sum() > 2:
            step /= 2
        power += step
        cube = rng.choice(cube, len(cube), p=softmax(step * values))

        def log_density(points: Cube, power: float = power) -> np.ndarray:
            return power * log_prior(points)

        cube = _move(cube, log_density, rng)
    return _move(cube, log_density, rng)


def _move(cube: Cube, log_density: Callable[[Cube], np.ndarray], rng: np.random.Generator) -> Cube:
    """Metropolis steps along differences of other points, which take the population's shape."""
    size, dimension = cube.shape
    current = log_density(cube)
    for _ in range(MOVES):
        stride = 10 ** rng.uniform(-1, 0, (size, 1))
        moved = rng.random(cube.shape) < rng.choice([1, 2 / dimension], (size, 1))
        difference = rng.permutation(cube) - rng.permutation(cube)
        proposal = cube + moved * stride * (difference + 1e-6 * rng.normal(size=cube.shape))
        inside = ((proposal > 0) & (proposal < 1)).all(1)
        proposed = np.where(inside, log_density(proposal.clip(0, 1)), -np.inf)
        accept = np.log(rng.random(size)) < proposed - current
        cube = np.where(accept[:, None], proposal, cube)
        current = np.where(accept, proposed, current)
    return cube
