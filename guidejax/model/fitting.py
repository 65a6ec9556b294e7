"""`fit`: train, choose, calibrate and validate."""

import warnings
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, PRNGKeyArray

from guidejax.errors import InputError
from guidejax.model.bands import practice_bands
from guidejax.model.calibration import Calibration, HeldOut, fit_bands, size_errors, with_pivots
from guidejax.model.choice import Candidate, blend, choose
from guidejax.model.extrapolation import Extent
from guidejax.model.forecasters import Fitted
from guidejax.model.model import Model
from guidejax.model.preparation import Prepared, predict_moments, prepare
from guidejax.model.scaling import expand
from guidejax.model.validation import summarise
from guidejax.problem.dataset import Dataset
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import generator, key_from
from guidejax.runtime.threads import side_by_side
from guidejax.surrogates.base import Moments, Predictor, Runs, Surrogate
from guidejax.surrogates.ensemble import Ensemble
from guidejax.surrogates.gp import GP
from guidejax.surrogates.mlp import MLP

FOLDS = 5
ONE_SPLIT_FROM = 1000  # Distinct designs. With fewer, every run takes its turn at being held out.
MAX_HELD = 1000
BANDS = 4096
MAX_KEPT_VALUES = 1_000_000

Split = tuple[np.ndarray, np.ndarray]  # Rows to train on, and rows to predict.


class Training(NamedTuple):
    """A model, and all that was trained on the way: for each surrogate, a predictor a split."""

    model: Model
    predictors: list[list[Predictor]]
    folds: int
    pivots: int
    prepared: Prepared


def fit(data: Dataset, surrogate: Surrogate | None = None, *, seed: int = 0) -> Model:
    """Learn design → curve, with probabilities calibrated on held-out runs.

    Without a `surrogate`, `MLP()` and `GP()` are both trained, and the better one or their blend
    is kept. `model.validation` says which, and how well it does.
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
    data, runs, encoder, varies, knee, wild, notes = prepared
    folds, splits = _splits(runs, rng)
    rows = np.concatenate([held for _, held in splits])
    responses = runs.responses[rows]
    same = previous and previous.folds == folds and np.array_equal(previous.prepared.wild, wild)
    warm = previous.predictors if previous and same else []
    trained = [
        _cross_validate(each, runs, splits, key, starts or [])
        for each, starts in zip_longest([MLP(), GP()] if surrogate is None else [surrogate], warm)
    ]
    candidates = [candidate for candidate, _ in trained]
    with progress("Calibrating", None):
        best = blend(candidates, responses, runs.emphasis)
        means = np.asarray(best.moments.mean) * varies
        trials = practice_bands(means, responses - means, runs.scale, BANDS, rng)
        held = HeldOut(best.moments, responses, trials, runs.scale * varies)
        scores: dict[str, float] = {}
        if len(candidates) > 1:
            entrants = {each.name: each for each in (*candidates, best)}
            best, scores = choose(list(entrants.values()), held)
            held = held._replace(moments=best.moments)
        correlation = best.predictor.correlation()
        sized = with_pivots(
            size_errors(held, correlation), held, previous.pivots if previous else 0
        )

        def calibrate(part: HeldOut) -> Calibration:
            return fit_bands(replace(size_errors(part, correlation), scoring=sized.scoring), part)

        # Each half of the held-out runs is scored with a calibration made on the other half.
        half = runs.take(rows).folds(2, rng) == 0
        claims = np.empty(BANDS)
        for side in (half, ~half):
            scored = held.only(side).log_probabilities(calibrate(held.only(~side)))
            claims[side[trials.rows]] = np.exp(scored)
        calibration = fit_bands(sized, held)
    forecaster = Fitted(encoder, best.predictor, calibration, Extent.of(runs), prepared.survival())
    curves = data.responses[rows]
    errors = curves - expand(runs.centre + held.scale * best.moments.mean, knee)
    relative = None if knee is None else np.expm1(abs(held.errors) * held.scale)
    at_jump = _at_jump(runs.take(rows).jumps, best.moments)
    validation = summarise(
        best.name, scores, errors, curves, claims, held.outcomes, at_jump, relative, notes
    )
    kept = np.sort(rng.permutation(len(data))[: MAX_KEPT_VALUES // len(data.grid)])
    fields = forecaster, runs.centre, runs.scale, validation, data[kept], data.reordered, knee
    model = Model(data.space, data.grid, *fields)
    return Training(
        model, [predictors for _, predictors in trained], folds, sized.scoring.pivots, prepared
    )


def require_training(data: object, surrogate: object) -> None:
    if not isinstance(data, Dataset):
        raise InputError(
            f"The runs must be a Dataset, such as read_dataset's, not {type(data).__name__}."
        )
    if not isinstance(surrogate, Surrogate | None):
        raise InputError(f"surrogate must be an instance, such as MLP(), not {surrogate!r}.")


def _splits(runs: Runs, rng: np.random.Generator) -> tuple[int, list[Split]]:
    """The number of folds, and the splits that are made of them."""
    groups = len(np.unique(runs.groups))
    single = groups >= ONE_SPLIT_FROM
    folds = runs.folds(count := max(7, groups // MAX_HELD) if single else FOLDS, rng)
    return count, [
        (np.flatnonzero(folds != fold), rng.permutation(np.flatnonzero(folds == fold))[:MAX_HELD])
        for fold in range(1 if single else FOLDS)
    ]


def _cross_validate(
    surrogate: Surrogate, runs: Runs, splits: list[Split], key: PRNGKeyArray, warm: list[Predictor]
) -> tuple[Candidate, list[Predictor]]:
    """Held-out predictions, and a predictor: that of the one split, or else one of all the runs."""
    name, single = type(surrogate).__name__, len(splits) == 1
    subsets = [runs.take(training) for training, _ in splits] + [runs] * (not single)
    with progress(None if single else f"Training {name}", len(subsets)) as advance:

        def learn(index: int) -> Predictor:
            task = subsets[index], jax.random.fold_in(key, index)
            predictor = surrogate.retrain(*task, warm[index]) if warm else surrogate.train(*task)
            advance(1)
            return predictor

        # One ensemble fills only a core a member. A user's own surrogate may not suit threads.
        each = side_by_side if isinstance(surrogate, Ensemble) else map
        predictors = list(each(learn, range(len(subsets))))
    parts = [
        predict_moments(predictor, runs.features[held])
        for (_, held), predictor in zip(splits, predictors, strict=False)
    ]
    moments = jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(moments)):
        raise InputError(f"{name} predicts NaN or infinite values for held-out runs.")
    return Candidate(name, predictors[-1], moments), predictors


def _at_jump(places: np.ndarray | None, moments: Moments) -> Bool[np.ndarray, "n k"] | None:
    """The points between where each jump was foreseen and where it came, and two to each side."""
    if places is None or moments.jump is None:
        return None
    foreseen = (moments.jump.log_odds < 0).sum(1)
    apart = abs(np.arange(moments.mean.shape[1]) - (places + foreseen - 1)[:, None] / 2)
    return apart < abs(places - foreseen)[:, None] / 2 + 2
