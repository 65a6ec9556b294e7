"""`fit`: prepare the runs, choose a surrogate, size its errors, calibrate and validate."""

import warnings
from dataclasses import replace
from typing import NamedTuple, cast

import jax
import numpy as np

from guidejax.errors import InputError
from guidejax.model.bands import practice_bands
from guidejax.model.calibration import HeldOut, calibrate
from guidejax.model.choice import Choice, choose, default_candidates
from guidejax.model.extrapolation import Extent, measure_rates
from guidejax.model.forecasters import Fitted
from guidejax.model.holdout import Splits
from guidejax.model.model import Model
from guidejax.model.preparation import Prepared, prepare
from guidejax.model.probes import Probes, probe
from guidejax.model.sizing import branch_errors, fit_sizing
from guidejax.model.validation import summarise
from guidejax.problem.dataset import Dataset
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import generator, key_from
from guidejax.surrogates.base import Moments, Runs, Surrogate

BANDS = 4096
MAX_KEPT_VALUES = 1_000_000
RECHOOSE_AT = 2  # Once a loop has this many times the runs, another surrogate may suit them better.


class Training(NamedTuple):
    """A model, and what a refit to further runs goes on from.

    `chosen_on` is the number of runs on which the surrogate was chosen and probed.
    """

    model: Model
    prepared: Prepared
    choice: Choice
    probes: Probes
    folds: int
    pivots: int
    chosen_on: int

    def with_failures(self, data: Dataset) -> "Training":
        """The same, for the same runs with further failed ones, which needs no refit."""
        wild = np.isin(np.arange(len(data)), self.prepared.wild)
        prepared = self.prepared._replace(data=data.with_failed(wild))
        forecaster = replace(cast(Fitted, self.model.forecaster), survival=prepared.survival())
        return self._replace(model=replace(self.model, forecaster=forecaster), prepared=prepared)


def fit(data: Dataset, surrogate: Surrogate | None = None, *, seed: int = 0) -> Model:
    """Learn design → curve, with probabilities calibrated on held-out runs.

    Without a `surrogate`, `NeuralField()`, `MLP()` and `GP()` are all tried, and the best one or a
    blend is kept. `model.validation` says which, and how well it does.
    """
    training = train(data, surrogate, seed)
    for note in training.prepared.notes:
        warnings.warn(note, stacklevel=2)
    return training.model


def train(
    data: Dataset, surrogate: Surrogate | None, seed: int, previous: Training | None = None
) -> Training:
    """`fit`, from a warm start if `previous` had the same settings and the first of these runs.

    Every earlier run keeps its fold, so no predictor is scored on a run that it has ever seen.
    """
    require_training(data, surrogate)
    rng = generator(key := key_from(seed))
    prepared = prepare(data, previous.prepared if previous else None)
    runs, splits = prepared.runs, Splits.of(prepared.runs, rng)
    if previous is not None and _can_go_on(previous, prepared, splits):
        choice = choose(previous.choice.surrogates, runs, splits, key, previous.choice.predictors)
        probes, chosen_on = previous.probes, previous.chosen_on
    else:
        named = {type(surrogate).__name__: surrogate} if surrogate else default_candidates()
        choice = choose(named, runs, splits, key, {})
        probes, chosen_on = probe(choice, runs, splits, key), len(data)
    with progress("Calibrating", None):
        least_pivots = previous.pivots if previous else 0
        model, probes, pivots = _calibrated(prepared, choice, probes, splits, least_pivots, rng)
    return Training(model, prepared, choice, probes, splits.folds, pivots, chosen_on)


def require_training(data: object, surrogate: object) -> None:
    if not isinstance(data, Dataset):
        raise InputError(
            f"The runs must be a Dataset, such as read_dataset's, not {type(data).__name__}."
        )
    if not isinstance(surrogate, Surrogate | None):
        raise InputError(f"surrogate must be an instance, such as MLP(), not {surrogate!r}.")


def _can_go_on(previous: Training, prepared: Prepared, splits: Splits) -> bool:
    """Setting aside an earlier run would move the folds of those after it."""
    known = len(previous.prepared.data) + len(previous.prepared.wild)
    return (
        previous.folds == splits.folds
        and np.array_equal(previous.prepared.wild, prepared.wild[prepared.wild < known])
        and len(prepared.data) < RECHOOSE_AT * previous.chosen_on
    )


def _calibrated(
    prepared: Prepared,
    choice: Choice,
    probes: Probes,
    splits: Splits,
    least_pivots: int,
    rng: np.random.Generator,
) -> tuple[Model, Probes, int]:
    data, runs, varies = prepared.data, prepared.runs, prepared.varies
    held, moments = _as_if_final(runs.take(splits.rows), choice.moments, probes.final_share(splits))
    sizing, moments = fit_sizing(held, moments, varies)
    means = np.asarray(moments.mean) * varies
    trials = practice_bands(means, held.responses - means, runs.scale, BANDS, rng)
    practice = HeldOut(
        jax.tree.map(np.float32, moments), held.responses, trials, runs.scale * varies
    )
    predictor, halves = choice.predictor, held.folds(2, rng) == 0
    calibration, claims = calibrate(practice, predictor.correlation(), halves, least_pivots)
    extent = Extent.of(runs, probes.rates)
    if probes.shell is not None:
        rates = measure_rates(probes.shell, extent, sizing, held, moments)
        probes = probes._replace(shell=None, rates=rates)
        extent = Extent.of(runs, probes.rates)
    parts = prepared.encoder, predictor, calibration, extent, prepared.survival(), sizing
    validation = summarise(prepared, choice, probes, held, claims, practice.outcomes)
    kept = np.sort(rng.permutation(len(data))[: MAX_KEPT_VALUES // len(data.grid)])
    fields = runs.centre, runs.scale, validation, data[kept], data.reordered, prepared.knee
    return Model(data.space, data.grid, Fitted(*parts), *fields), probes, calibration.scoring.pivots


def _as_if_final(held: Runs, moments: Moments, share: float) -> tuple[Runs, Moments]:
    """Held-out runs and predictions, with errors shrunk to those of the final predictor."""
    errors = branch_errors(held.responses, moments)
    shrunk = moments._replace(std=share * moments.std, spread=share * moments.spread)
    return held._replace(responses=held.responses - (1 - share) * errors), shrunk
