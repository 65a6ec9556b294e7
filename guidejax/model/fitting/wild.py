"""Runs whose curves cannot be right, such as a logger's -9999 or a curve in other units."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial import KDTree

MOST = 0.1  # Of the runs. More than that are a kind of their own, and no accident.
GAP = 2.5  # How many times farther out than every ordinary run a wild one lies.
TAIL_GAP = 1.5  # Times the ratio of the farthest ordinary run to the median one.
ABSURD = 100  # So many times farther out, no trend of the parameters excuses it.
LEAST_SPREAD = 0.1  # Of the largest, so that a point where few runs differ does not rule.
NEIGHBOURS = 3
TREND = 0.9  # The quantile of size above which a run's neighbours show that it tops a trend.
UNSEEN = 0.25  # How far, in features, a run must lie beyond all ordinary ones to be a new case.


def find_wild(
    features: Float[np.ndarray, "n features"], curves: Float[np.ndarray, "n k"]
) -> Bool[np.ndarray, " n"]:
    """The few runs that lie far beyond all others, where their designs give no reason for it."""
    deviations = abs(curves - np.median(curves, axis=0))
    spread = np.quantile(deviations, 1 - MOST, axis=0, method="lower")
    wild = np.zeros(len(curves), bool)
    if not spread.any():
        return wild
    size = (deviations / np.maximum(spread, LEAST_SPREAD * spread.max())).max(1)
    largest = np.sort(size)[::-1][: int(MOST * len(size)) + 1]
    # Where the ordinary runs already have a long tail, a gap must be longer than that tail.
    needed = np.clip(TAIL_GAP * largest[1:] / max(np.median(size), 1e-12), GAP, ABSURD)
    if not len(gaps := np.flatnonzero(largest[:-1] > needed * largest[1:])):
        return wild
    ordinary_size = largest[gaps[-1] + 1]
    suspects, ordinary = size > ordinary_size, features[size <= ordinary_size]
    own = features[suspects]
    nearest = KDTree(features).query(own, range(2, NEIGHBOURS + 2))[1]
    large = max(np.quantile(size, TREND), GAP * np.median(size))
    tops_a_trend = np.median(size[nearest], axis=1) > large
    is_new_case = abs(own - own.clip(ordinary.min(0), ordinary.max(0))).max(1) > UNSEEN
    absurd = size[suspects] > ABSURD * ordinary_size
    # A logger's code fills a whole curve. A number has only its size to give it away.
    is_code = np.ptp(curves[suspects], axis=1) == 0 if curves.shape[1] > 1 else absurd
    wild[suspects] = np.where(is_new_case, is_code, absurd | is_code | ~tops_a_trend)
    return wild
