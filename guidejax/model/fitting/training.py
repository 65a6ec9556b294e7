"""Training for one response: prepare, choose a surrogate, size its errors, calibrate, validate."""

from dataclasses import replace
from typing import NamedTuple, cast

import jax
import numpy as np
from jaxtyping import Int

from guidejax.model.bands import practice_bands
from guidejax.model.evidence import HeldResponse, HeldRows
from guidejax.model.extrapolation import Extent
from guidejax.model.fitting.calibration import HeldOut, calibrate
from guidejax.model.fitting.choice import Choice, choose, default_candidates
from guidejax.model.fitting.extrapolation import measure_rates
from guidejax.model.fitting.holdout import Splits
from guidejax.model.fitting.preparation import Prepared, prepare
from guidejax.model.fitting.probes import Probes, probe
from guidejax.model.fitting.sizing import fit_sizing
from guidejax.model.fitting.summary import summarise
from guidejax.model.forecasters import Fitted
from guidejax.model.response import ResponseModel
from guidejax.model.sizing import branch_errors
from guidejax.problem.dataset import Dataset
from guidejax.problem.responses import Response
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import generator, key_from
from guidejax.surrogates.base import Moments, Runs, Surrogate

BANDS = 4096
RECHOOSE_AT = 2  # Once a loop has this many times the runs, another surrogate may suit them better.


class ResponseTraining(NamedTuple):
    """The model of one response, and what a refit to further runs goes on from.

    Attributes:
        chosen_on: The number of runs on which the surrogate was chosen and probed.
        wild_rows: The runs that were set aside, by their rows among all the runs.
    """

    model: ResponseModel
    prepared: Prepared
    choice: Choice
    probes: Probes
    folds: int
    chosen_on: int
    held: HeldRows
    wild_rows: Int[np.ndarray, " w"]

    @property
    def forecaster(self) -> Fitted:
        return cast(Fitted, self.model.forecaster)

    def with_failures(self, data: Dataset) -> "ResponseTraining":
        own = data.only(self.model.response.name)
        wild = np.isin(np.arange(len(own)), self.prepared.wild)
        prepared = self.prepared._replace(data=own.with_failed(wild))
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
        choice = choose(previous.choice.surrogates, runs, splits, key, previous.choice.predictors)
        probes, chosen_on = previous.probes, previous.chosen_on
    else:
        stated = {type(surrogate).__name__: surrogate} if surrogate else None
        choice = choose(stated or default_candidates(len(runs.grid)), runs, splits, key, {})
        probes, chosen_on = probe(choice, runs, splits, key), len(prepared.data)
    with progress("Calibrating", None):
        pivots = previous.forecaster.calibration.scoring.pivots if previous else 0
        response = data.layout[name]
        model, probes, held = _calibrated(response, prepared, choice, probes, splits, pivots, rng)
    rows = np.flatnonzero(data.layout.has(data.values)[:, data.layout.names.index(name)])
    held_rows = HeldRows(np.delete(rows, prepared.wild)[splits.rows], held)
    return ResponseTraining(
        model, prepared, choice, probes, splits.folds, chosen_on, held_rows, rows[prepared.wild]
    )


def _can_go_on(previous: ResponseTraining, prepared: Prepared, splits: Splits) -> bool:
    """Setting aside an earlier run would move the folds of those after it."""
    known = len(previous.prepared.data) + len(previous.prepared.wild)
    return (
        previous.folds == splits.folds
        and np.array_equal(previous.prepared.wild, prepared.wild[prepared.wild < known])
        and len(prepared.data) < RECHOOSE_AT * previous.chosen_on
    )


def _calibrated(
    response: Response,
    prepared: Prepared,
    choice: Choice,
    probes: Probes,
    splits: Splits,
    least_pivots: int,
    rng: np.random.Generator,
) -> tuple[ResponseModel, Probes, HeldResponse]:
    runs, varies = prepared.runs, prepared.varies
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
    fitted = Fitted(prepared.encoder, predictor, calibration, extent, prepared.survival(), sizing)
    validation = summarise(response, prepared, choice, probes, held, claims, practice.outcomes)
    model = ResponseModel(response, fitted, runs.centre, runs.scale, prepared.knee, validation)
    jump = None if moments.jump is None else tuple(moments.jump)
    return model, probes, HeldResponse(held.responses, means, moments.std, moments.spread, jump)


def _as_if_final(held: Runs, moments: Moments, share: float) -> tuple[Runs, Moments]:
    """Held-out runs and predictions, with errors shrunk to those of the final predictor."""
    errors = branch_errors(held.responses, moments)
    shrunk = moments._replace(std=share * moments.std, spread=share * moments.spread)
    return held._replace(responses=held.responses - (1 - share) * errors), shrunk
