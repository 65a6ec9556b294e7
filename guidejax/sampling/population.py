"""Resampling a population of particles, and moving it until it forgets where it was.

Proposing and accepting are a few per cent of the work, and are done on the host. The density is
then compiled once, for the search and for every move.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from guidejax.sampling.base import Density, Point
from guidejax.sampling.metropolis import GIBBS_SHARE
from guidejax.sampling.mixture import Mixture

SWEEP = 3  # Steps between two looks at the population.


class Tuning(NamedTuple):
    """The size of a local step, and the share of proposals that are fresh draws."""

    step: float = 0.5
    fresh: float = 0.5


def resample(points: Point, weights: Float[np.ndarray, " n"], rng: np.random.Generator) -> Point:
    """Systematic, so relatives stay next to each other, which `move` and R-hat rely on."""
    totals, count = weights.cumsum(), len(weights)
    marks = (np.arange(count) + 1 - rng.random()) / count
    return points.take(np.searchsorted(totals, marks * totals[-1]))


def move(
    points: Point,
    density: Density,
    rng: np.random.Generator,
    tuning: Tuning,
    *,
    moves: int,
    memory: float,
    power: float = 1.0,
    floor: float = -np.inf,
) -> tuple[Point, Tuning, float]:
    """Run Metropolis on prior × likelihood^`power`, where the log-likelihood is at least `floor`.

    It stops after `moves` steps, or once the correlation with the start, which is also returned,
    is under `memory`.
    """

    def log_target(points: Point) -> Float[np.ndarray, " n"]:
        allowed = (points.violation == 0) & (points.log_likelihood >= floor)
        value = points.log_prior + power * points.log_likelihood.astype(float)
        return np.where(allowed, value, -np.inf)

    start, count = points.position, len(points.position)
    for sweep in range(-(-moves // SWEEP)):
        if sweep % 4 == 0:
            # Each half's proposals are fitted to the other half; fitted to itself, it would drift.
            mixtures = [Mixture.fit(half, rng) for half in np.array_split(points.position, 2)[::-1]]
        tally = np.zeros((2, 2))
        for _ in range(SWEEP):
            moved, asymmetry, kinds = _propose(points.position, mixtures, tuning, density, rng)
            proposed = density.points(moved)
            bar = log_target(points) - rng.standard_exponential(count)
            accepted = log_target(proposed) + asymmetry > bar
            points = points.join(proposed).take(np.arange(count) + count * accepted)
            tally += kinds.sum(1), (kinds & accepted).sum(1)
        local, fresh = tally[1] / np.maximum(tally[0], 1)
        step = np.clip(tuning.step * np.exp(2.5 * (local - 0.3)), 1e-4, 1)
        # Share the proposals out by the squared distance that each kind gains.
        gain = fresh / (fresh + local * tuning.step**2 / 2 + 1e-12)
        tuning = Tuning(step, np.clip(gain, 0.05, 0.75))
        if (left := _correlation(start, points.position)) < memory:
            break
    return points, tuning, left


def _propose(
    positions: Float[np.ndarray, "n d"],
    mixtures: list[Mixture],
    tuning: Tuning,
    density: Density,
    rng: np.random.Generator,
) -> tuple[Float[np.ndarray, "n d"], Float[np.ndarray, " n"], Bool[np.ndarray, "2 n"]]:
    """Proposals, log q(back) − log q(there), and which are local steps and which fresh draws."""
    kind, jitter, gibbs = rng.random((3, len(positions)))
    fresh, steps = kind < tuning.fresh, np.minimum(tuning.step * 2 ** (2 * jitter - 1), 1)
    halves = (np.array_split(array, 2) for array in (positions, steps, fresh))
    parts = (mixture.propose(*half, rng) for mixture, *half in zip(mixtures, *halves, strict=True))
    moved, asymmetry = map(np.concatenate, zip(*parts, strict=True))
    # Metropolis within Gibbs: some take one stepped coordinate afresh from the flat prior instead.
    kept = gibbs >= GIBBS_SHARE * density.stepped.any()
    if len(rows := np.flatnonzero(~kept)):
        cells = rows, rng.choice(np.flatnonzero(density.stepped), len(rows))
        moved[rows] = positions[rows]
        moved[cells] = rng.logistic(size=len(rows))
        asymmetry[rows] = 2 * np.log(np.cosh(moved[cells] / 2) / np.cosh(positions[cells] / 2))
    return moved, asymmetry, np.stack([~fresh, fresh]) & kept


def _correlation(before: Float[np.ndarray, "n d"], after: Float[np.ndarray, "n d"]) -> float:
    """Averaged over the coordinates, or the share of particles that are stuck if that is more."""
    stuck = (before == after).all(1).mean()
    before, after = before - before.mean(0), after - after.mean(0)
    correlation = (before * after).mean(0) / (before.std(0) * after.std(0) + 1e-30)
    return float(max(correlation.mean(), stuck))
