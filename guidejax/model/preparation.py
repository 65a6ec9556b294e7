"""From a user's runs to what a surrogate learns from: sound runs, on a fitting scale."""

import numpy as np
from jaxtyping import Bool, Float

from guidejax.errors import InputError
from guidejax.problem.dataset import Dataset

LEAST_DESIGNS = 10


def _offsets(data: Dataset) -> Float[np.ndarray, "n d"]:
    return data.space.vectors(data.designs) - data.space.origin


def require_learnable(data: Dataset) -> None:
    distinct = min(len(np.unique(data.groups)), len(np.unique(_offsets(data), axis=0)))
    if distinct < LEAST_DESIGNS:
        raise InputError(
            f"There are {distinct} distinct designs or groups of runs. Training and calibration "
            f"need at least {LEAST_DESIGNS}, and do well from about 100."
        )
    if not _varies(data.values).any():
        kind = "curve" if data.layout.size > 1 else "value"
        raise InputError(f"Every run has the same {kind}, so there is nothing to learn.")


def _varies(curves: Float[np.ndarray, "n k"]) -> Bool[np.ndarray, " k"]:
    return np.ptp(curves, axis=0) > 1e-12 * abs(curves).max(0)
