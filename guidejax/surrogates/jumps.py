"""Curves that jump, as at fracture or stall, at a place that depends on the design.

Near such a place a curve is on one side or the other and never between, which one Gaussian cannot
say. So a network predicts two branches, the curve before the jump and the curve after it, and the
jump's place. The place is an index into the grid, distributed as a mixture of two logistics.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from guidejax.surrogates.base import Jump, Runs

# What counts as a run's jump. It is the curve's largest step, if that is large, abrupt and lasting.
LEAST_STEP = 0.3  # Of the curve's own range.
ABRUPTNESS = 4  # Times the upper quartile of the steps that lie `NEARBY`.
NEARBY = np.array([3, 4, 5, 6, -3, -4, -5, -6])  # A jump may be smeared over the nearer points.
BEFORE_AND_AFTER = np.array([-2, 3])  # Points between which half of a lasting step is left.
# When the curves as a whole count as jumping.
LEAST_POINTS = 16
LEAST_SHARE = 0.2  # Of the runs.
LEAST_TRAVEL = 3  # In points, among the middle 80% of the jumps. A fixed step needs no branches.
MAX_RETURN = 0.5  # Of a typical jump. A curve that steps back by more has notches or peaks.

LEAST_RUNS = 10  # On one side of the jump, for that branch's centre and scale to be measured.
LEAST_BRANCH_SCALE = 0.02  # Of the runs' largest scale. A broken specimen's curve may be all 0.

PLACE_OUTPUTS = 6  # A centre, a width and a weight for each of the two logistics.
PLACE_WEIGHT = 0.3  # Of the place's loss, beside that of the curve.
# As shares of the curve: where the two centres start, and what an output of 1 adds to a centre and
# to a width.
FIRST_CENTRES, CENTRE_UNIT, WIDTH_UNIT = np.array([[0.45], [0.55]], np.float32), 1 / 8, 1 / 12
LEAST_WIDTH = 0.2  # In points.


def find_jumps(curves: Float[np.ndarray, "n k"]) -> Int[np.ndarray, " n"] | None:
    """The first point after each run's jump, k for none; or `None` if these curves do not jump."""
    count, points = curves.shape
    if points < LEAST_POINTS:
        return None
    steps = np.diff(curves)
    step_sizes = abs(steps)
    largest = step_sizes.argmax(1)
    jumps = _is_jump(curves, step_sizes, largest)
    places = np.where(jumps, largest + 1, points)
    if jumps.sum() < LEAST_SHARE * count:
        return None
    if np.median(_returns(steps, largest)[jumps]) > MAX_RETURN:
        return None
    return places if np.ptp(np.quantile(places[jumps], [0.1, 0.9])) >= LEAST_TRAVEL else None


def _is_jump(
    curves: Float[np.ndarray, "n k"],
    step_sizes: Float[np.ndarray, "n k-1"],
    largest: Int[np.ndarray, " n"],
) -> Bool[np.ndarray, " n"]:
    def beside(values: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        indices = (largest[:, None] + shifts).clip(0, values.shape[1] - 1)
        return np.take_along_axis(values, indices, axis=1)

    size, (before, after) = step_sizes.max(1), beside(curves, BEFORE_AND_AFTER).T
    is_large = size > LEAST_STEP * np.ptp(curves, axis=1)
    is_abrupt = size > ABRUPTNESS * np.quantile(beside(step_sizes, NEARBY), 0.75, axis=1)
    return is_large & is_abrupt & (abs(after - before) > size / 2)


def _returns(
    steps: Float[np.ndarray, "n k-1"], largest: Int[np.ndarray, " n"]
) -> Float[np.ndarray, " n"]:
    """Each curve's largest step against its jump, as a share of the jump.

    A step that most runs take at that point does not count, such as a steep elastic rise.
    """
    jump = np.take_along_axis(steps, largest[:, None], axis=1)
    return ((np.median(steps, axis=0) - steps) / np.where(jump == 0, 1, jump)).max(1)


def branch_frames(runs: Runs) -> Float[np.ndarray, "2 b k"]:
    """The centre and the scale of the standardised responses, on each branch.

    Where too few runs are on a branch, its nearest values carry on: a specimen that breaks earlier
    than any run did is as broken as the others.
    """
    if runs.jumps is None:
        return np.stack([np.zeros((1, len(runs.grid))), np.ones((1, len(runs.grid)))])
    curves, indices = runs.centre + runs.scale * runs.responses, np.arange(len(runs.grid))
    passed, frames = indices >= runs.jumps[:, None], []
    for on_branch in (~passed, passed):
        known = on_branch.sum(0) >= min(LEAST_RUNS, on_branch.sum(0).max())
        values = np.ma.masked_array(curves, ~on_branch)[:, known]
        measured = np.ma.median(values, axis=0), values.std(0)
        centre, std = (np.interp(indices, indices[known], each.filled(0)) for each in measured)
        std = np.maximum(std, LEAST_BRANCH_SCALE * runs.scale.max())
        frames.append([centre - runs.centre, std] / runs.scale)
    return np.stack(frames, axis=1)


def passed_log_odds(place: Float[Array, "*n 6"], points: int) -> Float[Array, "*n k"]:
    """For each point, the log odds that the jump has come by then: log Σ w σ(s) / Σ w σ(−s)."""
    scores, log_weights = _logistics(place, jnp.arange(points), points)
    # log σ(±s) = min(±s, 0) − log(1 + exp(−|s|)), so the two sums share their costly part.
    shared = log_weights - jnp.log1p(jnp.exp(-abs(scores)))
    passed, ahead = (
        jax.nn.logsumexp(shared + jnp.minimum(sign * scores, 0), axis=-2) for sign in (1, -1)
    )
    return passed - ahead


def place_loss(place: Float[Array, "n 6"], jumps: Int[Array, " n"], points: int) -> Array:
    """Minus the log probability that each jump comes in the step where it did, or not at all.

    A logistic's mass from a to b is σ(b) − σ(a) = σ(−a) σ(b) (1 − exp(a − b)), and beyond a it is
    σ(−a).
    """
    scores, log_weights = _logistics(place, jumps[:, None, None] + jnp.array([-1, 0]), points)
    a, b = scores[..., 0], scores[..., 1]
    within = jax.nn.log_sigmoid(b) + jnp.log(-jnp.expm1(a - b))
    log_mass = jax.nn.log_sigmoid(-a) + jnp.where(jumps[:, None] < points, within, 0)
    return -PLACE_WEIGHT * jax.nn.logsumexp(log_weights[..., 0] + log_mass, axis=-1).mean()


def _logistics(place: Float[Array, "*n 6"], indices: Array, points: int) -> tuple[Array, Array]:
    """Each logistic's score s = (index − centre) / width at these indices, and its log weight."""
    centre, width, weight = (part[..., None] for part in jnp.split(place, 3, axis=-1))
    centre = points * (centre * CENTRE_UNIT + FIRST_CENTRES)
    width = LEAST_WIDTH + points * WIDTH_UNIT * jax.nn.softplus(width)
    return (indices - centre) / width, jax.nn.log_softmax(weight, axis=-2)


def combine(
    branches: Float[Array, "members b k"], log_odds: Float[Array, "members k"] | None
) -> tuple[Float[Array, " k"], Float[Array, "members k"], Jump | None]:
    """An ensemble's mean, its `Moments.spread` within a branch, and its jump."""
    root = len(branches) ** 0.5
    if log_odds is None:
        mean = branches[:, 0].mean(0)
        return mean, (branches[:, 0] - mean) / root, None
    # A member's value on a branch counts by the probability that it gives to that branch.
    chances = jax.nn.sigmoid(jnp.stack([-log_odds, log_odds], axis=1)) + 1e-12
    totals = chances.sum(0)
    before, after = means = (chances * branches).sum(0) / totals
    jump = Jump(after - before, jnp.log(totals[1] / totals[0]))
    return before + jump.mean, (chances * (branches - means)).sum(1) / root, jump
