"""Resampling a population of particles, and moving it until it forgets where it was."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.smc.resampling import systematic
from jaxtyping import Array, Float, PRNGKeyArray

from guidejax.runtime.batching import batch_map
from guidejax.runtime.seeds import next_key
from guidejax.sampling.base import CHUNK, Density, Point, float_type
from guidejax.sampling.metropolis import metropolis, or_redraw
from guidejax.sampling.mixture import Mixture

SWEEP = 3  # Steps between two looks at the population.


class Tuning(NamedTuple):
    """The size of a local step, and the share of proposals that are fresh draws."""

    step: float = 0.5
    fresh: float = 0.5


_systematic = jax.jit(systematic, static_argnums=2)


def resample(points: Point, weights: Float[np.ndarray, " n"], rng: np.random.Generator) -> Point:
    """Relatives stay next to each other, which `move` and the diagnostics rely on."""
    shares = (weights / weights.sum()).astype(float_type())
    rows = np.asarray(_systematic(next_key(rng), shares, len(weights)))
    return points.take(np.where(weights[rows] > 0, rows, weights.argmax()))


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
    start, half = points.position, len(points.position) // 2
    for sweep in range(-(-moves // SWEEP)):
        if sweep % 4 == 0:
            # Each half's proposals are fitted to the other half; fitted to itself, it would drift.
            mixtures = [Mixture.fit(part, rng) for part in np.split(points.position, [half])]
        settings = np.array([*tuning, power, floor], float_type())
        (first, tally), (second, more) = (
            batch_map(
                _sweep,
                points.take(rows),
                density,
                mixture,
                settings,
                chunk=CHUNK,
                key=next_key(rng),
            )
            for rows, mixture in zip((np.s_[half:], np.s_[:half]), mixtures, strict=True)
        )
        points = second.join(first)
        tried, accepted = tally.sum(0) + more.sum(0)
        local, fresh = accepted / np.maximum(tried, 1)
        step = np.clip(tuning.step * np.exp(2.5 * (local - 0.3)), 1e-4, 1)
        # Share the proposals out by the squared distance that each kind gains.
        gain = fresh / (fresh + local * tuning.step**2 / 2 + 1e-12)
        tuning = Tuning(step, np.clip(gain, 0.05, 0.75))
        if (left := _correlation(start, points.position)) < memory:
            break
    return points, tuning, left


def _correlation(before: Float[np.ndarray, "n d"], after: Float[np.ndarray, "n d"]) -> float:
    """Averaged over the coordinates, or the share of particles that are stuck if that is more."""
    stuck = (before == after).all(1).mean()
    before, after = before - before.mean(0), after - after.mean(0)
    correlation = (before * after).mean(0) / (before.std(0) * after.std(0) + 1e-30)
    return float(max(correlation.mean(), stuck))


def _sweep(
    point: Point, key: PRNGKeyArray, density: Density, mixture: Mixture, settings: Array
) -> tuple[Point, Float[Array, "2 2"]]:
    step, fresh_share, power, floor = settings

    def log_target(point: Point) -> Array:
        return jnp.where(point.log_likelihood >= floor, point.log_density(power), -jnp.inf)

    def advance(point: Point, key: PRNGKeyArray) -> tuple[Point, Array]:
        kind, proposing, gibbs, accepting = jax.random.split(key, 4)
        coin, jitter = jax.random.uniform(kind, (2,), step.dtype)
        fresh = coin < fresh_share
        stride = jnp.minimum(step * 2 ** (2 * jitter - 1), 1)
        proposal = mixture.propose(proposing, point.position, stride, fresh)
        proposal, kept = or_redraw(gibbs, point.position, proposal, density.stepped)
        point, accepted = metropolis(accepting, point, proposal, density, log_target)
        tried = jnp.array([~fresh, fresh]) & kept
        return point, jnp.stack([tried, tried & accepted])

    point, tallies = jax.lax.scan(advance, point, jax.random.split(key, SWEEP))
    return point, tallies.sum(0)
