"""Splitting the runs, and training surrogates on the parts."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from guidejax.errors import InputError
from guidejax.runtime.batching import batch_map
from guidejax.runtime.blas import one_blas_thread
from guidejax.runtime.progress import progress
from guidejax.runtime.threads import side_by_side
from guidejax.surrogates.base import Moments, Predictor, Runs, Surrogate

FOLDS = 5  # Each takes its turn at being held out.
# From so many groups of runs on, one fold in seven is enough to be held out, which is far quicker.
ONE_SPLIT_FROM, ONE_SPLIT_FOLDS = 1000, 7
MAX_HELD = 1000  # Runs of one fold. More would make the calibration slower, and hardly better.

Rows = Int[np.ndarray, " m"]


class Splits(NamedTuple):
    """The predictor that trains on `training[i]` is tested on `held[i]`.

    The model gets the last predictor. With several splits, that is one more, which trains on all
    the runs.
    """

    folds: int
    training: list[Rows]
    held: list[Rows]

    @classmethod
    def of(cls, runs: Runs, rng: np.random.Generator) -> Splits:
        groups = len(np.unique(runs.groups))
        single = groups >= ONE_SPLIT_FROM
        count = max(ONE_SPLIT_FOLDS, groups // MAX_HELD) if single else FOLDS
        folds, turns = runs.folds(count, rng), range(1 if single else count)
        training = [np.flatnonzero(folds != fold) for fold in turns]
        held = [rng.permutation(np.flatnonzero(folds == fold))[:MAX_HELD] for fold in turns]
        return cls(count, training if single else [*training, np.arange(len(folds))], held)

    @property
    def rows(self) -> Rows:
        """All that are held out, in the order of their predictions."""
        return np.concatenate(self.held)


class Task(NamedTuple):
    """One training. `number` picks its random key, and `start` is a predictor to go on from."""

    surrogate: Surrogate
    rows: Rows
    number: int
    start: Predictor | None = None


def train_all(tasks: Sequence[Task], runs: Runs, key: PRNGKeyArray, label: str) -> list[Predictor]:
    """A predictor for each task, under one progress bar."""
    with progress(label if len(tasks) > 1 else None, len(tasks)) as advance:

        def learn(task: Task) -> Predictor:
            surrogate, rows, number, start = task
            inputs = runs.take(rows), jax.random.fold_in(key, number)
            predictor = (
                surrogate.train(*inputs) if start is None else surrogate.retrain(*inputs, start)
            )
            advance(1)
            return predictor

        # A user's own surrogate may not suit threads.
        if not all(type(task.surrogate).__module__.startswith("guidejax.") for task in tasks):
            return list(map(learn, tasks))
        with one_blas_thread():
            return side_by_side(learn, tasks)


def predict_moments(predictor: Predictor, features: Float[np.ndarray, "n features"]) -> Moments:
    return batch_map(_moments, features, predictor, chunk=64)


def predict_held(
    name: str, predictors: Sequence[Predictor], runs: Runs, held: Sequence[Rows]
) -> Moments:
    """Each predictor's moments for its own held-out rows, one after another."""
    pairs = zip(predictors, held, strict=False)
    parts = [predict_moments(predictor, runs.features[rows]) for predictor, rows in pairs]
    moments = jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(moments)):
        raise InputError(
            f"{name} predicts NaN or infinite values for runs that it was not trained on."
        )
    return moments


def _moments(features: Float[Array, " features"], predictor: Predictor) -> Moments:
    return Moments(*predictor(features))
