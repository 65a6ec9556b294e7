"""From a user's runs to what a surrogate learns from."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from guidejax.model.fitting.holdout import predict_moments
from guidejax.model.fitting.survival import learn_survival
from guidejax.model.fitting.wild import find_wild
from guidejax.model.preparation import _offsets, _varies, require_learnable
from guidejax.model.scaling import compress, expand, suggest_knee
from guidejax.model.survival import Survival
from guidejax.problem.chart import Encoder
from guidejax.problem.dataset import Dataset
from guidejax.surrogates.base import Runs
from guidejax.surrogates.gp import GP
from guidejax.surrogates.jumps import find_jumps

LEAST_SCALE = 1e-3  # Of the largest spread: no point counts as varying less.
TRIAL_RUNS = 400
TRIAL_FOLDS = 4
# A logarithm is taken if it cuts the typical error this much, and costs the largest values little.
TYPICAL_GAIN, LARGEST_LOSS = 2, 2
NAMED_RUNS = 5


class Prepared(NamedTuple):
    """The runs to learn from, as the user's `data` and standardised as `runs`.

    Attributes:
        data: Wild runs have moved to its `failed`.
        wild: Their rows in the runs as they were given.
        varies: Where the runs differ at all.
        knee: Above this the curves are learnt on a logarithmic scale, if they are.
    """

    data: Dataset
    runs: Runs
    encoder: Encoder
    varies: Bool[np.ndarray, " k"]
    knee: float | None
    wild: np.ndarray
    notes: tuple[str, ...]

    def survival(self) -> Survival | None:
        """The chance of a run ending well, if any failed."""
        space, failed = self.data.space, self.data.failed
        if not len(failed):
            return None
        offsets = space.vectors(failed) - space.origin
        return learn_survival(self.runs.features, self.encoder(offsets))


def prepare(given: Dataset, previous: Prepared | None = None) -> Prepared:
    """With the `previous` runs of a loop, their scale is kept, so that training can go on."""
    require_learnable(given)
    features = _encoder(given)(_offsets(given))
    wild = find_wild(features, given.responses)
    knee = previous.knee if previous else _choose_knee(given[~wild], features[~wild])
    if knee is not None:
        wild = find_wild(features, compress(given.responses, knee))
    data = given.with_failed(wild) if wild.any() else given
    require_learnable(data)
    encoder = _encoder(data)
    runs, varies = _standardise(data, encoder(_offsets(data)), knee)
    notes = _wild_notes(given, np.flatnonzero(wild))
    return Prepared(data, runs, encoder, varies, knee, np.flatnonzero(wild), notes)


def _encoder(data: Dataset) -> Encoder:
    return Encoder.of(data.space, _offsets(data))


def _standardise(
    data: Dataset, features: Float[np.ndarray, "n features"], knee: float | None
) -> tuple[Runs, Bool[np.ndarray, " k"]]:
    curves = compress(data.responses, knee)
    varies = _varies(curves)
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
    """A Gaussian process tries both scales on held-out runs."""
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
    is_finer = TYPICAL_GAIN * np.median(logarithmic) < np.median(linear)
    is_as_good = np.linalg.norm(logarithmic) < LARGEST_LOSS * np.linalg.norm(linear)
    return knee if is_finer and is_as_good else None


def _wild_notes(data: Dataset, rows: np.ndarray) -> tuple[str, ...]:
    if not len(rows):
        return ()

    def named(row: int) -> str:
        cells = list(data.designs.iloc[row].items())[:3]
        design = ", ".join(f"{name} = {value}" for name, value in cells)
        curve = data.responses[row]
        return f"run {row + 1} ({design}) reaches {curve[abs(curve).argmax()]:.4g}"

    others = np.delete(data.responses, rows, axis=0)
    listed = "; ".join(map(named, rows[:NAMED_RUNS]))
    more = f"; and {len(rows) - NAMED_RUNS} more" * (len(rows) > NAMED_RUNS)
    return (
        f"Counted as failed, since the other curves stay from {others.min():.4g} to "
        f"{others.max():.4g}: {listed}{more}.",
    )
