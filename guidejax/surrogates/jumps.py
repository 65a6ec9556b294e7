"""Curves that jump, as at fracture or stall, at a place that depends on the design.

Near such a place a curve is on one side or the other and never between, which one Gaussian cannot
say. So a network predicts the curve before the jump, the curve after it, and where it comes.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from guidejax.surrogates.base import Jump, Runs

PLACE_OUTPUTS = 6  # A centre, a width and a weight for each of two logistic distributions.
PLACE_WEIGHT = 0.3
LEAST_POINTS = 16
LEAST_RUNS = 10
LEAST_SHARE = 0.2  # Of the runs.
LEAST_STEP = 0.3  # Of a curve's own range.
ABRUPTNESS = 4  # Times the steps a few points away.


def find_jumps(curves: Float[np.ndarray, "n k"]) -> Int[np.ndarray, " n"] | None:
    """The first point after each run's jump, k for none; or `None` if these curves do not jump."""
    count, points = curves.shape
    if points < LEAST_POINTS:
        return None
    steps = abs(np.diff(curves))
    largest, reach = steps.argmax(1)[:, None], np.arange(3, 7)
    around = np.take_along_axis(steps, (largest + np.append(reach, -reach)).clip(0, points - 2), 1)
    size = steps.max(1)
    # A spike comes back at once; a jump stays.
    before, after = np.take_along_axis(
        curves, (largest + np.array([-2, 3])).clip(0, points - 1), 1
    ).T
    abrupt = (size > LEAST_STEP * np.ptp(curves, axis=1)) & (abs(after - before) > size / 2)
    abrupt &= size > ABRUPTNESS * np.quantile(around, 0.75, axis=1)
    places = np.where(abrupt, largest[:, 0] + 1, points)
    if abrupt.sum() < LEAST_SHARE * count or np.ptp(np.quantile(places[abrupt], [0.1, 0.9])) < 3:
        return None
    return places


def branch_frames(runs: Runs) -> Float[np.ndarray, "2 b k"]:
    """The centre and scale of the standardised responses on each side of the jump.

    Where too few runs are on a side, its nearest values carry on: a specimen that breaks earlier
    than any run did is as broken as the others.
    """
    if runs.jumps is None:
        return np.stack([np.zeros((1, len(runs.grid))), np.ones((1, len(runs.grid)))])
    curves, positions = runs.centre + runs.scale * runs.responses, np.arange(len(runs.grid))
    passed, frames = positions >= runs.jumps[:, None], []
    for side in (~passed, passed):
        known = side.sum(0) >= min(LEAST_RUNS, side.sum(0).max())
        values = np.ma.masked_array(curves, ~side)[:, known]
        moments = np.ma.median(values, axis=0), values.std(0)
        centre, std = (np.interp(positions, positions[known], m.filled(0)) for m in moments)
        frames.append([centre - runs.centre, np.maximum(std, 0.02 * runs.scale.max())] / runs.scale)
    return np.stack(frames, axis=1)


def passed_log_odds(outputs: Float[Array, "*n 6"], points: int) -> Float[Array, "*n k"]:
    """For each point, the log odds that the jump has come by then."""
    scores, log_weights = _scores(outputs, jnp.arange(points), points)
    shared = log_weights - jnp.log1p(jnp.exp(-abs(scores)))  # Of log σ(s) and log σ(−s).
    passed, ahead = (
        jax.nn.logsumexp(shared + jnp.minimum(sign * scores, 0), axis=-2) for sign in (1, -1)
    )
    return passed - ahead


def place_loss(outputs: Float[Array, "n 6"], places: Int[Array, " n"], points: int) -> Array:
    scores, log_weights = _scores(outputs, places[:, None, None] + jnp.array([-1, 0]), points)
    earlier, later = scores[..., 0], scores[..., 1]
    within = jax.nn.log_sigmoid(later) + jnp.log(-jnp.expm1(earlier - later))
    log_mass = jax.nn.log_sigmoid(-earlier) + jnp.where(places[:, None] < points, within, 0)
    return -PLACE_WEIGHT * jax.nn.logsumexp(log_weights[..., 0] + log_mass, axis=-1).mean()


def combine(
    branches: Float[Array, "samples b k"], log_odds: Float[Array, "samples k"] | None
) -> tuple[Float[Array, " k"], Float[Array, "samples k"], Jump | None]:
    """An ensemble's mean, its spread within a branch, and its jump."""
    root = len(branches) ** 0.5
    if log_odds is None:
        mean = branches[:, 0].mean(0)
        return mean, (branches[:, 0] - mean) / root, None
    # Each member has a say about a branch as far as it believes in it.
    shares = jax.nn.sigmoid(jnp.stack([-log_odds, log_odds], axis=1)) + 1e-12
    totals = shares.sum(0)
    before, after = means = (shares * branches).sum(0) / totals
    jump = Jump(after - before, jnp.log(totals[1] / totals[0]))
    return before + jump.mean, (shares * (branches - means)).sum(1) / root, jump


def _scores(outputs: Array, at: Array, points: int) -> tuple[Array, Array]:
    centre, width, weight = (part[..., None] for part in jnp.split(outputs, 3, axis=-1))
    centre = points * (jnp.array([[0.45], [0.55]]) + centre / 8)
    width = 0.2 + points / 12 * jax.nn.softplus(width)
    return (at - centre) / width, jax.nn.log_softmax(weight, axis=-2)
