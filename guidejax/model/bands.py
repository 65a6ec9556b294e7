"""Practice bands, of the kinds that users ask for. On a held-out run, each has a known outcome."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from guidejax.problem.band import Band
from guidejax.problem.spacing import squared_distances

MAX_REFERENCES = 512


class Trials(NamedTuple):
    """Standardised bands, each put to the design in `rows`."""

    rows: Int[np.ndarray, " m"]
    band: Band

    def take(self, chosen: np.ndarray) -> "Trials":
        return Trials(self.rows[chosen], Band(*(edge[chosen] for edge in self.band)))


def practice_bands(
    means: Float[np.ndarray, "n k"],
    errors: Float[np.ndarray, "e k"],
    scale: Float[np.ndarray, " k"],
    count: int,
    rng: np.random.Generator,
) -> Trials:
    """Bands near each predicted curve, wide and narrow, whole, partial and one-sided.

    A band depends on the predictions and on the typical size of `errors`, never on its own run's
    true curve. That would leak the outcome into the question.
    """
    rows = np.arange(count) % len(means)
    means, errors, points = means * scale, abs(errors) * scale, means.shape[1]
    # Centres are other runs' curves, most of them near; or the prediction, as for a top design.
    references = means[rng.permutation(len(means))[:MAX_REFERENCES]]
    ranked = np.argsort(squared_distances(means, references), axis=1)
    rank = (len(references) ** rng.random(count) ** 1.5).astype(int).clip(0, len(references) - 1)
    own = rng.random((count, 1)) < 0.3
    centres = np.where(own, means[rows], references[ranked[rows, rank]])

    form = rng.choice(4, (count, 1), p=[0.45, 0.25, 0.2, 0.1])
    steepest = abs(np.diff(centres, prepend=centres[:, :1])).argmax(1)[:, None]
    middle = np.where(form == 2, steepest, rng.integers(points, size=(count, 1)))
    reach = points * rng.uniform(0.02, np.where(form == 1, 0.35, 0.12))
    window = abs(np.arange(points) - middle) <= reach
    asked = np.where(form == 0, True, np.where(form == 1, window, ~window))
    asked |= ~asked.any(1, keepdims=True)
    side = rng.choice(3, (count, 1), p=[0.8, 0.1, 0.1])
    floor, ceiling = asked & (side != 1), asked & (side != 2)

    offset = means[rows] - centres
    needed = np.where(floor, -offset, 0).max(1).clip(np.where(ceiling, offset, 0).max(1))
    usual = np.median([(asked * error).max(1) for error in rng.choice(errors, 7)], axis=0)
    usual = np.maximum(usual, 1e-6 * scale.max())
    margin = (
        usual * np.exp(rng.normal(0.1, 0.9, count)) * rng.choice([1, -0.5], count, p=[0.8, 0.2])
    )
    width = np.maximum(needed + margin, 0.2 * usual)[:, None]
    lower = np.where(floor, (centres - width) / scale, -np.inf)
    upper = np.where(ceiling, (centres + width) / scale, np.inf)
    return Trials(rows, Band(lower.astype(np.float32), upper.astype(np.float32)))
