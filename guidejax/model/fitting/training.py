"""Fitting one response: prepare, choose a surrogate, size its errors, calibrate, and summarise."""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Int, PRNGKeyArray

from guidejax.model.bands import practice_bands
from guidejax.model.evidence import HeldResponse, HeldRows
from guidejax.model.fitting.calibration import Practice, calibrate, unseen_claims
from guidejax.model.fitting.choice import Choice, choose, default_candidates
from guidejax.model.fitting.extrapolation import find_extent, measure_rates
from guidejax.model.fitting.holdout import Splits
from guidejax.model.fitting.limits import ModelLimits, find_limits
from guidejax.model.fitting.preparation import Prepared, prepare
from guidejax.model.fitting.sizing import fit_sizing
from guidejax.model.fitting.summary import summarise
from guidejax.model.forecasters import Fitted
from guidejax.model.response import ResponseModel
from guidejax.model.sizing import Sizing, branch_errors
from guidejax.problem.dataset import Dataset
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import generator, key_from
from guidejax.surrogates.base import Moments, Runs, Surrogate

BANDS = 4096  # Practice bands. More would add little, since the runs limit what they can show.
RECHOOSE_AT = 2  # Once a loop has this many times the runs, another surrogate may suit them better.


class Trained(NamedTuple):
    """The surrogates that were kept, what they showed of their limits, and their rows."""

    choice: Choice
    limits: ModelLimits
    splits: Splits


class ResponseTraining(NamedTuple):
    """The model of one response, and what a refit to further runs goes on from.

    Attributes:
        chosen_on: The number of runs on which the surrogate was chosen.
        outlier_rows: The runs that were set aside, by their rows among all the runs.
    """

    model: ResponseModel
    prepared: Prepared
    trained: Trained
    chosen_on: int
    held: HeldRows
    outlier_rows: Int[np.ndarray, " w"]

    @property
    def forecaster(self) -> Fitted:
        return cast(Fitted, self.model.forecaster)

    def with_failures(self, data: Dataset) -> ResponseTraining:
        """The same, with the chance of survival learnt anew from the failed runs of `data`."""
        own = data.only(self.model.response.name)
        is_outlier = np.isin(np.arange(len(own)), self.prepared.outliers)
        prepared = self.prepared._replace(data=own.with_failed(is_outlier))
        forecaster = replace(self.forecaster, survival=prepared.survival())
        return self._replace(model=replace(self.model, forecaster=forecaster), prepared=prepared)


def train_response(
    data: Dataset,
    name: str,
    surrogate: Surrogate | None,
    seed: int,
    previous: ResponseTraining | None,
) -> ResponseTraining:
    """From `previous`, every earlier run keeps its fold, so none is scored after being seen."""
    rng = generator(key := key_from(seed))
    prepared = prepare(data.only(name), previous.prepared if previous else None)
    runs, splits = prepared.runs, Splits.of(prepared.runs, rng)
    if previous is not None and _can_go_on(previous, prepared, splits):
        trained, chosen_on = _retrain(previous.trained, runs, splits, key), previous.chosen_on
    else:
        trained, chosen_on = _train(surrogate, runs, splits, key), len(prepared.data)
    with progress("Checking the probabilities", None):
        least_pivots = previous.forecaster.calibration.scoring.pivots if previous else 0
        fitted, checked = _calibrated(prepared, trained, least_pivots, rng)
    trained = trained._replace(limits=checked.limits)

    response = data.layout[name]
    validation = summarise(
        response, prepared, trained.choice, trained.limits, checked.runs, *checked.practice
    )
    model = ResponseModel(response, fitted, runs.centre, runs.scale, prepared.knee, validation)
    rows = np.flatnonzero(data.layout.has(data.values)[:, data.layout.names.index(name)])
    held_rows = np.delete(rows, prepared.outliers)[splits.rows]
    held = HeldRows(held_rows, HeldResponse.of(checked.runs.responses, checked.moments))
    return ResponseTraining(model, prepared, trained, chosen_on, held, rows[prepared.outliers])


def _train(surrogate: Surrogate | None, runs: Runs, splits: Splits, key: PRNGKeyArray) -> Trained:
    named = {type(surrogate).__name__: surrogate} if surrogate else None
    choice = choose(named or default_candidates(len(runs.grid)), runs, splits, key, {})
    return Trained(choice, find_limits(choice, runs, splits, key), splits)


def _retrain(earlier: Trained, runs: Runs, splits: Splits, key: PRNGKeyArray) -> Trained:
    choice = choose(earlier.choice.surrogates, runs, splits, key, earlier.choice.predictors)
    return Trained(choice, earlier.limits, splits)


def _can_go_on(previous: ResponseTraining, prepared: Prepared, splits: Splits) -> bool:
    """Whether the earlier runs keep their folds. Setting one aside moves all those after it."""
    earlier, outliers = previous.prepared, prepared.outliers
    known = len(earlier.data) + len(earlier.outliers)
    return (
        previous.trained.splits.folds == splits.folds
        and np.array_equal(earlier.outliers, outliers[outliers < known])
        and len(prepared.data) < RECHOOSE_AT * previous.chosen_on
    )


class _Checked(NamedTuple):
    """The held-out runs, their sized moments, and the practice bands' claims and outcomes."""

    runs: Runs
    moments: Moments
    practice: tuple[np.ndarray, np.ndarray]
    limits: ModelLimits


def _calibrated(
    prepared: Prepared, trained: Trained, least_pivots: int, rng: np.random.Generator
) -> tuple[Fitted, _Checked]:
    """Every step after the surrogate, fitted to the held-out runs."""
    runs, varies, predictor = prepared.runs, prepared.varies, trained.choice.predictor
    held, moments = _as_if_final(runs, trained)
    sizing, moments = fit_sizing(held, moments, varies)
    limits = _with_rates(trained.limits, runs, sizing, held, moments)

    means, correlation = np.asarray(moments.mean) * varies, predictor.correlation()
    bands = practice_bands(means, held.responses - means, runs.scale, BANDS, rng)
    practice = Practice.of(moments, held.responses, bands, runs.scale * varies)
    calibration = calibrate(practice, correlation, least_pivots)
    half = held.folds(2, rng) == 0
    claims = unseen_claims(practice, correlation, calibration.scoring.pivots, half)

    extent = find_extent(runs, limits.rates)
    fitted = Fitted(prepared.encoder, predictor, calibration, extent, prepared.survival(), sizing)
    return fitted, _Checked(held, moments._replace(mean=means), (claims, practice.outcomes), limits)


def _as_if_final(runs: Runs, trained: Trained) -> tuple[Runs, Moments]:
    """The held-out runs and their moments, with errors shrunk to those of the final predictor."""
    held, moments = runs.take(trained.splits.rows), trained.choice.moments
    share, errors = (
        trained.limits.final_share(trained.splits),
        branch_errors(held.responses, moments),
    )
    shrunk = moments._replace(std=share * moments.std, spread=share * moments.spread)
    return held._replace(responses=held.responses - (1 - share) * errors), shrunk


def _with_rates(
    limits: ModelLimits, runs: Runs, sizing: Sizing, held: Runs, moments: Moments
) -> ModelLimits:
    """The limits with their shell turned into rates, which a refit then keeps."""
    if limits.shell is None:
        return limits
    rates = measure_rates(limits.shell, find_extent(runs), sizing, held, moments)
    return limits._replace(shell=None, rates=rates)
