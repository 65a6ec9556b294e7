"""The least that runs must offer for a model to be fitted to them."""

import numpy as np
from jaxtyping import Bool, Float

from guidejax.errors import InputError
from guidejax.problem.dataset import Dataset

LEAST_DESIGNS = 10  # Two for each fold that is held out.


def require_learnable(data: Dataset) -> None:
    """Refuse the runs of one response if they are too few, or all the same."""
    designs = np.unique(data.space.offsets(data.designs), axis=0)
    if (distinct := min(len(np.unique(data.groups)), len(designs))) < LEAST_DESIGNS:
        raise InputError(
            f"There are {distinct} distinct designs or groups of runs. A model needs at least "
            f"{LEAST_DESIGNS}, and does well from about 100."
        )
    if not varying_points(data.values).any():
        kind = "curve" if data.layout.size > 1 else "value"
        raise InputError(f"Every run has the same {kind}, so there is nothing to learn.")


def varying_points(curves: Float[np.ndarray, "n k"]) -> Bool[np.ndarray, " k"]:
    """Where the runs differ by more than rounding."""
    return np.ptp(curves, axis=0) > 1e-12 * abs(curves).max(0)
