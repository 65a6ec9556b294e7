"""Runs whose curves cannot be right, such as a logger's -9999 or a curve in other units."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial import KDTree

from guidejax.surrogates.jumps import find_jumps

MAX_SHARE = 0.1  # Of the runs. More than that are a kind of their own, and no accident.
LEAST_SPREAD = 0.1  # Of the largest, so that a point where few runs differ does not rule.
GAP = 2.5  # How many times farther out than every ordinary run a suspect lies.
TAIL_GAP = 1.5  # Times the ratio of the farthest ordinary run to the median one.
ABSURD = 100  # So many times farther out, no trend of the parameters excuses it.
NEIGHBOURS = 3
TREND = 0.9  # The quantile of distance above which a run's neighbours show that it tops a trend.
UNSEEN = 0.25  # How far, in features, a run must lie beyond all ordinary ones to be a new case.
RANGE_MARGIN = 0.25  # Of the ordinary runs' range of values: how far past it a jumping run may go.


def find_outliers(
    features: Float[np.ndarray, "n features"], curves: Float[np.ndarray, "n k"]
) -> Bool[np.ndarray, " n"]:
    """The few runs that lie far beyond all others, where their designs give no reason for it."""
    distances = _distances(curves)
    farthest_ordinary = _farthest_ordinary(distances)
    if not (suspects := distances > farthest_ordinary).any():
        return suspects
    own, ordinary = features[suspects], features[~suspects]
    is_new_case = abs(own - own.clip(ordinary.min(0), ordinary.max(0))).max(1) > UNSEEN
    neighbours = KDTree(features).query(own, range(2, NEIGHBOURS + 2))[1]
    far = max(np.quantile(distances, TREND), GAP * np.median(distances))
    tops_a_trend = np.median(distances[neighbours], axis=1) > far
    is_absurd = distances[suspects] > ABSURD * farthest_ordinary
    # A logger's code fills a whole curve. A number has only its size to give it away.
    is_code = np.ptp(curves[suspects], axis=1) == 0 if curves.shape[1] > 1 else is_absurd
    is_explained = (
        is_new_case | (tops_a_trend & ~is_absurd) | _only_jump_elsewhere(curves, suspects)
    )
    outliers = suspects.copy()
    outliers[suspects] = is_code | ~is_explained
    return outliers


def _only_jump_elsewhere(
    curves: Float[np.ndarray, "n k"], suspects: Bool[np.ndarray, " n"]
) -> Bool[np.ndarray, " suspects"]:
    """The first specimen to break, or the last, is far from all others with ordinary values."""
    own, ordinary = curves[suspects], curves[~suspects]
    if find_jumps(ordinary) is None:
        return np.zeros(len(own), bool)
    beyond = abs(own - own.clip(ordinary.min(), ordinary.max())).max(1)
    return beyond <= RANGE_MARGIN * np.ptp(ordinary)


def _distances(curves: Float[np.ndarray, "n k"]) -> Float[np.ndarray, " n"]:
    """Each curve's largest distance from the median one, over the ordinary runs' spread there."""
    deviations = abs(curves - np.median(curves, axis=0))
    spread = np.quantile(deviations, 1 - MAX_SHARE, axis=0, method="lower")
    if not spread.any():
        return np.zeros(len(curves))
    return (deviations / np.maximum(spread, LEAST_SPREAD * spread.max())).max(1)


def _farthest_ordinary(distances: Float[np.ndarray, " n"]) -> float:
    """The distance just under the lowest clear gap among the largest; infinite if there is none."""
    largest = np.sort(distances)[::-1][: int(MAX_SHARE * len(distances)) + 1]
    # Where the ordinary runs already have a long tail, a gap must be longer than that tail.
    needed = np.clip(TAIL_GAP * largest[1:] / max(np.median(distances), 1e-12), GAP, ABSURD)
    gaps = np.flatnonzero(largest[:-1] > needed * largest[1:])
    return largest[gaps[-1] + 1] if len(gaps) else np.inf
