"""From a user's runs to what a surrogate learns from: sound runs, on a fitting scale."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from guidejax.model.fitting.holdout import predict_moments
from guidejax.model.fitting.outliers import find_outliers
from guidejax.model.fitting.survival import learn_survival
from guidejax.model.learnable import require_learnable, varying_points
from guidejax.model.scaling import compress, expand, suggest_knee
from guidejax.model.survival import Survival
from guidejax.problem.chart import Encoder
from guidejax.problem.dataset import Dataset
from guidejax.surrogates.base import Runs
from guidejax.surrogates.gp import GP
from guidejax.surrogates.jumps import find_jumps

LEAST_SCALE = 1e-3  # Of the largest spread: no point counts as varying less.
# A logarithmic scale is tried on so many runs, of which one fold is held out.
TRIAL_RUNS, TRIAL_FOLDS = 400, 4
# It is taken if it divides the median error by the first, and multiplies the RMSE by less than the
# second.
MEDIAN_GAIN, RMSE_LOSS = 2, 2
NAMED_RUNS, NAMED_PARAMETERS = 5, 3  # In a note.


class Prepared(NamedTuple):
    """The runs to learn from, as the user's `data` and standardised as `runs`.

    Attributes:
        data: Outliers have moved to its `failed`.
        outliers: Their rows in the runs as they were given.
        varies: Where the runs differ at all.
        knee: Above this the curves are learnt on a logarithmic scale, if they are.
    """

    data: Dataset
    runs: Runs
    encoder: Encoder
    varies: Bool[np.ndarray, " k"]
    knee: float | None
    outliers: np.ndarray
    notes: tuple[str, ...]

    def survival(self) -> Survival | None:
        """The chance of a run ending well, if any failed."""
        space, failed = self.data.space, self.data.failed
        if not len(failed):
            return None
        return learn_survival(self.runs.features, self.encoder(space.offsets(failed)))


def prepare(given: Dataset, previous: Prepared | None = None) -> Prepared:
    """With the `previous` runs of a loop, their scale is kept, so that training can go on."""
    require_learnable(given)
    _, features = _encoded(given)
    is_outlier = find_outliers(features, given.responses)
    knee = previous.knee if previous else _choose_knee(given[~is_outlier], features[~is_outlier])
    if knee is not None:  # What looked far out may be ordinary on the logarithmic scale.
        is_outlier = find_outliers(features, compress(given.responses, knee))
    data = given.with_failed(is_outlier) if is_outlier.any() else given
    require_learnable(data)
    encoder, features = _encoded(data)
    runs, varies = _standardise(data, features, knee)
    outliers = np.flatnonzero(is_outlier)
    return Prepared(data, runs, encoder, varies, knee, outliers, _outlier_notes(given, outliers))


def _encoded(data: Dataset) -> tuple[Encoder, Float[np.ndarray, "n features"]]:
    offsets = data.space.offsets(data.designs)
    encoder = Encoder.of(data.space, offsets)
    return encoder, encoder(offsets)


def _standardise(
    data: Dataset, features: Float[np.ndarray, "n features"], knee: float | None
) -> tuple[Runs, Bool[np.ndarray, " k"]]:
    curves = compress(data.responses, knee)
    varies = varying_points(curves)
    centre, std = np.where(varies, curves.mean(0), curves[0]), curves.std(0)
    scale = np.maximum(std, LEAST_SCALE * std.max())
    grid = (data.grid - data.grid.mean()) / (data.grid.std() or 1)
    # Rounding makes the result the same in any units, where training would amplify the last bit.
    features, responses, grid = (
        np.float32(array).astype(float) for array in (features, (curves - centre) / scale, grid)
    )
    jumps = find_jumps(curves)
    return Runs(features, responses * varies, data.groups, grid, centre, scale, jumps), varies


def _choose_knee(data: Dataset, features: Float[np.ndarray, "n features"]) -> float | None:
    """The knee of a logarithmic scale, if a Gaussian process does better on it than without."""
    if (knee := suggest_knee(data.responses)) is None:
        return None
    rows = np.random.default_rng(0).permutation(len(data))[:TRIAL_RUNS]

    def errors(knee: float | None) -> Float[np.ndarray, " values"]:
        runs, varies = _standardise(data, features, knee)
        held = runs.take(rows).folds(TRIAL_FOLDS, np.random.default_rng(0)) == 0
        predictor = GP().train(runs.take(rows[~held]), jax.random.key(0))
        mean = predict_moments(predictor, runs.features[rows[held]]).mean
        curves = expand(runs.centre + runs.scale * mean, knee)
        return abs(curves - data.responses[rows[held]])[:, varies]

    linear, logarithmic = errors(None), errors(knee)
    is_finer = MEDIAN_GAIN * np.median(logarithmic) < np.median(linear)
    is_as_good = np.linalg.norm(logarithmic) < RMSE_LOSS * np.linalg.norm(linear)
    return knee if is_finer and is_as_good else None


def _outlier_notes(data: Dataset, rows: np.ndarray) -> tuple[str, ...]:
    if not len(rows):
        return ()

    def named(row: int) -> str:
        cells = list(data.designs.iloc[row].items())[:NAMED_PARAMETERS]
        design = ", ".join(
            f"{name} = {value:.6g}" if isinstance(value, float) else f"{name} = {value}"
            for name, value in cells
        )
        curve = data.responses[row]
        return f"run {row + 1} ({design}) reaches {curve[abs(curve).argmax()]:.4g}"

    others = np.delete(data.responses, rows, axis=0)
    listed = "; ".join(map(named, rows[:NAMED_RUNS]))
    more = f"; and {len(rows) - NAMED_RUNS} more" * (len(rows) > NAMED_RUNS)
    return (
        f"Left out and counted as failed, for lying far from all the other runs, whose values go "
        f"from {others.min():.4g} to {others.max():.4g}: {listed}{more}.",
    )
