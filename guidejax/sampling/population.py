"""Resampling a population of particles, and moving it until it forgets where it was.

Proposing, scoring and accepting are separate programs, so the density is compiled only once, for
the search and for every move.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.smc.resampling import systematic
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from guidejax.runtime.batching import batch_map
from guidejax.runtime.compiling import jit
from guidejax.runtime.hosts import on_this_host
from guidejax.runtime.seeds import next_key
from guidejax.sampling.base import Density, Point, float_type
from guidejax.sampling.metropolis import Proposal, accept, or_redraw
from guidejax.sampling.mixture import Mixture

SWEEP = 3  # Steps between two looks at the population.
CHUNK = 512


class Tuning(NamedTuple):
    """The size of a local step, and the share of proposals that are fresh draws."""

    step: float = 0.5
    fresh: float = 0.5


_systematic = jit(systematic, static_argnums=2)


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
    sides = (np.arange(len(start)) < half).astype(np.int32)
    stepped, level = tuple(density.stepped.tolist()), np.array([power, floor], float_type())
    for sweep in range(-(-moves // SWEEP)):
        if sweep % 4 == 0:
            # Each half's proposals are fitted to the other half; fitted to itself, it would drift.
            fitted = [Mixture.fit(part, rng) for part in np.split(points.position, [half])]
            mixtures = jax.tree.map(lambda *leaves: np.stack(leaves), *fitted)
        tally, settings = np.zeros((2, 2)), (mixtures, np.array(tuning, float_type()), stepped)
        for _ in range(SWEEP):
            particles = points.position, sides
            (moved, asymmetry), kinds = _locally(_propose, particles, *settings, rng=rng)
            trials = points, density.points(moved), asymmetry
            points, accepted = _locally(_accept, trials, level, rng=rng)
            tally += kinds.sum(0), kinds[accepted].sum(0)
        local, fresh = tally[1] / np.maximum(tally[0], 1)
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


def _locally(function: Callable[..., Any], *arguments: Any, rng: np.random.Generator) -> Any:
    """Work too light to be worth sharing among hosts."""
    with on_this_host():
        return batch_map(function, *arguments, chunk=CHUNK, key=next_key(rng))


def _propose(
    particle: tuple[Array, Array],
    key: PRNGKeyArray,
    mixtures: Mixture,
    tuning: Float[Array, " 2"],
    stepped: tuple[bool, ...],
) -> tuple[Proposal, Bool[Array, " 2"]]:
    """A proposal, and whether it is a local step or a fresh draw. A Gibbs move is neither."""
    (position, side), (step, fresh_share) = particle, tuning
    kind, proposing, gibbs = jax.random.split(key, 3)
    coin, jitter = jax.random.uniform(kind, (2,), step.dtype)
    fresh, stride = coin < fresh_share, jnp.minimum(step * 2 ** (2 * jitter - 1), 1)
    both = jax.vmap(lambda mixture: mixture.propose(proposing, position, stride, fresh))(mixtures)
    proposal = both[0][side], both[1][side]
    proposal, kept = or_redraw(gibbs, position, proposal, np.array(stepped))
    return proposal, jnp.array([~fresh, fresh]) & kept


def _accept(
    trial: tuple[Point, Point, Array], key: PRNGKeyArray, level: Float[Array, " 2"]
) -> tuple[Point, Bool[Array, ""]]:
    power, floor = level

    def log_target(point: Point) -> Array:
        return jnp.where(point.log_likelihood >= floor, point.log_density(power), -jnp.inf)

    return accept(key, *trial, log_target)
