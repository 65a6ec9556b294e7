"""How many points of a curve must be integrated jointly: the fewest that change no answer."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

LADDER = (4, 8, 16, 32, 64, 128, 256, 512)


def choose_pivots(
    probabilities: Callable[[int], Float[np.ndarray, " bands"]], most: int, tolerance: float
) -> int:
    """The fewest pivots whose probabilities are within `tolerance` (RMS) of those with `most`."""
    fewer = [pivots for pivots in LADDER if 1.5 * pivots < most]
    exact = probabilities(most) if fewer else None
    for pivots in fewer:
        if np.sqrt(np.mean((probabilities(pivots) - exact) ** 2)) <= tolerance:
            return pivots
    return most
