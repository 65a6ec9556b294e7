"""How many points of a curve must be integrated jointly: the fewest that change no answer."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

LADDER = (4, 8, 16, 32, 64, 128, 256, 512)
WORTHWHILE = 1.5  # The least factor by which fewer pivots are worth a trial.


def choose_pivots(
    probabilities: Callable[[int], Float[np.ndarray, " bands"]], most: int, tolerance: float
) -> int:
    """The fewest pivots whose probabilities are within `tolerance` (RMS) of those with `most`.

    A band counts by p (1 − p), since any number of pivots gets a sure outcome right.
    """
    if not (fewer := [pivots for pivots in LADDER if WORTHWHILE * pivots < most]):
        return most
    exact = probabilities(most)
    weights = exact * (1 - exact) + 1e-6
    for pivots in fewer:
        if np.average((probabilities(pivots) - exact) ** 2, weights=weights) <= tolerance**2:
            return pivots
    return most
