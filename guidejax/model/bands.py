"""Practice bands, of the kinds that users ask for. On a held-out run, each has a known outcome.

A model counts as calibrated if its probabilities come true on these, so the numbers here say which
questions it is calibrated for.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from guidejax.problem.band import Band
from guidejax.problem.spacing import squared_distances

# A band's centre is another run's curve, or the prediction itself, as it is for a top design.
MAX_REFERENCES = 512
ON_THE_PREDICTION = 0.3
NEARNESS = 1.5  # The larger, the more often the other run is one of the nearest.
# It covers the whole curve, one stretch, all but the steepest stretch, or all but any stretch.
WHOLE, STRETCH, BUT_STEEPEST = 0, 1, 2
FORM_SHARES = 0.45, 0.25, 0.2, 0.1
# Half the length of a stretch, as a share of the curve.
SHORTEST, LONGEST_ASKED, LONGEST_LEFT_OUT = 0.02, 0.35, 0.12
# It has both edges, a ceiling alone, or a floor alone.
CEILING_ONLY, FLOOR_ONLY = 1, 2
SIDE_SHARES = 0.8, 0.1, 0.1
# Its edge lies about one usual error from the prediction, so that the outcome is hard to call.
ERROR_SAMPLES = 7  # Runs whose median error is the usual one.
LOG_ROOM = 0.1, 0.9  # The mean and the standard deviation of the log of that distance.
ROOM_FACTORS, ROOM_SHARES = (1, -0.5), (0.8, 0.2)  # The prediction is inside, or outside.
NARROWEST = 0.2  # Of the usual error.
LEAST_ERROR = 1e-6  # Of the runs' largest spread.


class PracticeBands(NamedTuple):
    """Standardised bands, each put to the design in `rows`."""

    rows: Int[np.ndarray, " m"]
    band: Band

    def take(self, chosen: np.ndarray | slice) -> PracticeBands:
        return PracticeBands(self.rows[chosen], Band(*(edge[chosen] for edge in self.band)))


def practice_bands(
    means: Float[np.ndarray, "n k"],
    errors: Float[np.ndarray, "e k"],
    scale: Float[np.ndarray, " k"],
    count: int,
    rng: np.random.Generator,
) -> PracticeBands:
    """Bands near each predicted curve, wide and narrow, whole, partial and one-sided.

    A band depends on the predictions and on the typical size of `errors`, never on its own run's
    true curve. That would leak the outcome into the question.
    """
    rows = np.arange(count) % len(means)
    means, errors = means * scale, abs(errors) * scale
    centres = _centres(means, rows, rng)
    asked = _asked_points(centres, rng)
    side = rng.choice(len(SIDE_SHARES), (count, 1), p=SIDE_SHARES)
    has_floor, has_ceiling = asked & (side != CEILING_ONLY), asked & (side != FLOOR_ONLY)

    from_centre = means[rows] - centres
    to_hold_prediction = np.maximum(
        np.where(has_floor, -from_centre, 0).max(1), np.where(has_ceiling, from_centre, 0).max(1)
    )
    samples = [(asked * error).max(1) for error in rng.choice(errors, ERROR_SAMPLES)]
    usual = np.maximum(np.median(samples, axis=0), LEAST_ERROR * scale.max())
    room = usual * np.exp(rng.normal(*LOG_ROOM, count))
    room *= rng.choice(ROOM_FACTORS, count, p=ROOM_SHARES)
    half_width = np.maximum(to_hold_prediction + room, NARROWEST * usual)[:, None]
    lower = np.where(has_floor, (centres - half_width) / scale, -np.inf)
    upper = np.where(has_ceiling, (centres + half_width) / scale, np.inf)
    return PracticeBands(rows, Band(lower.astype(np.float32), upper.astype(np.float32)))


def _centres(
    means: Float[np.ndarray, "n k"], rows: Int[np.ndarray, " m"], rng: np.random.Generator
) -> Float[np.ndarray, "m k"]:
    """For each band, its own run's prediction, or that of a run at a random rank of nearness."""
    references = means[rng.permutation(len(means))[:MAX_REFERENCES]]
    nearest_first = np.argsort(squared_distances(means, references), axis=1)
    rank = (len(references) ** rng.random(len(rows)) ** NEARNESS).astype(int)
    others = references[nearest_first[rows, rank.clip(0, len(references) - 1)]]
    return np.where(rng.random((len(rows), 1)) < ON_THE_PREDICTION, means[rows], others)


def _asked_points(
    centres: Float[np.ndarray, "m k"], rng: np.random.Generator
) -> Bool[np.ndarray, "m k"]:
    """For each band, the points that it bounds. There is always one."""
    count, points = centres.shape
    form = rng.choice(len(FORM_SHARES), (count, 1), p=FORM_SHARES)
    steepest = abs(np.diff(centres, prepend=centres[:, :1])).argmax(1)[:, None]
    middle = np.where(form == BUT_STEEPEST, steepest, rng.integers(points, size=(count, 1)))
    longest = np.where(form == STRETCH, LONGEST_ASKED, LONGEST_LEFT_OUT)
    stretch = abs(np.arange(points) - middle) <= points * rng.uniform(SHORTEST, longest)
    asked = np.where(form == WHOLE, True, np.where(form == STRETCH, stretch, ~stretch))
    return asked | ~asked.any(1, keepdims=True)
