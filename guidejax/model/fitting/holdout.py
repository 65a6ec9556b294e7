"""Splitting the runs, and training surrogates on the parts."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from guidejax.errors import InputError
from guidejax.runtime.batching import batch_map
from guidejax.runtime.progress import progress
from guidejax.runtime.threads import side_by_side
from guidejax.surrogates.base import Moments, Predictor, Runs, Surrogate

FOLDS = 5
ONE_SPLIT_FROM = 1000  # Distinct designs. With fewer, every run takes its turn at being held out.
ONE_SPLIT_FOLDS = 7
MAX_HELD = 1000

Rows = Int[np.ndarray, " m"]


class Splits(NamedTuple):
    """Rows to train on, and for each but a last set of all the runs, rows to predict.

    With one split, its predictor is the model's. Otherwise that of all the runs is.
    """

    folds: int
    training: list[Rows]
    held: list[Rows]

    @classmethod
    def of(cls, runs: Runs, rng: np.random.Generator) -> "Splits":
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
        ours = all(type(task.surrogate).__module__.startswith("guidejax.") for task in tasks)
        return list((side_by_side if ours else map)(learn, tasks))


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
        raise InputError(f"{name} predicts NaN or infinite values for held-out runs.")
    return moments


def _moments(features: Float[Array, " features"], predictor: Predictor) -> Moments:
    return Moments(*predictor(features))
