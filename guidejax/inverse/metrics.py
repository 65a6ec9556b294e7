"""Measures of a set of designs: whether they work, how varied and how new they are."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy
from jaxtyping import Float
from scipy.special import entr

from guidejax.errors import InputError, require_count
from guidejax.model.model import Model
from guidejax.model.validation import calibration_error, reliability
from guidejax.problem.arrays import as_floats
from guidejax.problem.checklist import Checklist
from guidejax.problem.columns import as_frame
from guidejax.problem.dataset import Dataset
from guidejax.problem.parameters import Real, is_log
from guidejax.problem.spacing import squared_distances
from guidejax.problem.spec import Spec, as_spec
from guidejax.problem.target import Target

MAX_VENDI_DESIGNS = 10_000
# Of a range. A large data set is kept only in part, so its extremes may be missing.
LEAST_OUTSIDE = 0.005


class Calibration(NamedTuple):
    """The Brier score, the mean gap between claim and outcome, and the bins that it comes from."""

    brier: float
    error: float
    bins: pd.DataFrame


def feasibility_rate(target: Target, curves: Any, grid: Any = None) -> float:
    """The share of curves that meet the target. A failed run, of NaN, does not."""
    met = target.contains(curves, grid)
    return float(np.mean(met)) if np.size(met) else float("nan")


def margins(spec: Spec | Target, data: Dataset) -> pd.DataFrame:
    """By how much each run meets each requirement, in its units. A negative margin fails.

    Each run counts as it is, at its own conditions. One that lacks the response gives NaN.
    """
    if not isinstance(data, Dataset):
        raise InputError(f"The runs must be a Dataset, not a {type(data).__name__}.")
    checklist = Checklist(as_spec(spec), data.space, data.layout)
    found = checklist.margins(data.space.vectors(data.designs), data.values)
    return pd.DataFrame(found, columns=checklist.names)


def vendi_score(designs: Any, reference: Any = None, *, length: float | None = None) -> float:
    """How many unrelated designs these are worth: 1 if all are alike, and n if none are.

    It is the Vendi score: exp of the entropy of the eigenvalues of the designs' kernel matrix.
    Parameters are standardised by `reference`, such as the training designs, or else by the
    designs themselves. The kernel is Gaussian; its `length` is √(d/2) by default.
    """
    if not len(designs):
        return 0.0
    if len(designs) > MAX_VENDI_DESIGNS:
        raise InputError(f"The Vendi score takes at most {MAX_VENDI_DESIGNS:,} designs.")
    points, _ = _standardise(designs, designs if reference is None else reference)
    squared_length = points.shape[1] / 2 if length is None else length**2
    kernel = np.exp(-squared_distances(points, points) / (2 * squared_length))
    return float(np.exp(entr(np.linalg.eigvalsh(kernel / len(points)).clip(0)).sum()))


def knn_novelty(designs: Any, reference: Any, k: int = 5) -> Float[np.ndarray, " n"]:
    """Each design's mean distance to its `k` nearest in `reference`, in its standard deviations."""
    require_count("k", k, 1, len(reference))
    points, known = _standardise(designs, reference)
    return scipy.spatial.KDTree(known).query(points, range(1, k + 1))[0].mean(1)


def calibration(probability: Any, outcomes: Any) -> Calibration:
    """How claimed probabilities compare with what happened."""
    claims, met = as_floats(probability, "The probabilities"), as_floats(outcomes, "The outcomes")
    if claims.shape != met.shape or not claims.size:
        raise InputError(f"There are {claims.shape} probabilities and {met.shape} outcomes.")
    table = reliability(claims.ravel(), met.ravel())
    bins = pd.DataFrame(table, columns=["claimed", "actual", "count"])
    return Calibration(float(np.mean((claims - met) ** 2)), calibration_error(table), bins)


def distance_outside(designs: Any, model: Model) -> Float[np.ndarray, " n"]:
    """How far each design lies beyond the model's runs, in its worst parameter's range of them."""
    vectors = model.space.vectors(designs)
    if model.runs is None:
        return np.zeros(len(vectors))
    runs = model.space.vectors(model.runs.designs)
    logs = np.array([is_log(kind) for kind in model.space.parameters.values()])
    runs, vectors = (np.where(logs, np.log(np.where(logs, x, 1)), x) for x in (runs, vectors))
    excess = np.maximum(runs.min(0) - vectors, vectors - runs.max(0))
    size = np.where(logs | (runs[0] == 0), 1, abs(runs[0]))
    span = np.where(np.ptp(runs, axis=0) > 0, np.ptp(runs, axis=0), size)
    numeric = [isinstance(kind, Real) for kind in model.space.parameters.values()]
    farthest = (excess / span * numeric).max(1)
    return np.where(farthest > LEAST_OUTSIDE, farthest, 0)


def _standardise(designs: Any, reference: Any) -> tuple[np.ndarray, np.ndarray]:
    """Both as numbers: parameters in the reference's standard deviations, labels as indicators."""
    known = as_frame(reference)
    table = as_frame(designs, tuple(known.columns))
    if not isinstance(reference, pd.DataFrame) and table.shape[1] == known.shape[1]:
        table.columns = known.columns
    if missing := [name for name in known if name not in table]:
        raise InputError(f"The designs lack the reference's column {missing[0]!r}.")
    both = pd.get_dummies(pd.concat([known, table[known.columns]] if len(table) else [known]))
    values = as_floats(both, "The designs")
    spread = values[: len(known)].std(0)
    scaled = (both.dtypes != bool).to_numpy() & (spread > 0)  # noqa: E721
    values = (values - values[0]) / np.where(scaled, spread, 1)
    return values[len(known) :], values[: len(known)]
