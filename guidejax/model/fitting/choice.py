"""Choosing among surrogates, or blending them, by their error on held-out runs.

All train on the first split. Only those that stand a chance go on to the others, and only those
that are kept train on all the runs.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, PRNGKeyArray
from scipy.optimize import minimize
from scipy.stats import norm

from guidejax.model.fitting.holdout import Rows, Splits, Task, predict_held, train_all
from guidejax.surrogates.base import Moments, Predictor, Runs, Surrogate
from guidejax.surrogates.blend import Blend, mix
from guidejax.surrogates.field import NeuralField
from guidejax.surrogates.gp import GP
from guidejax.surrogates.mlp import MLP

CLEARLY_WORSE = 1.15  # Times the best error, beyond what the luck of the held-out runs can explain.
STANDARD_ERRORS = 1.5  # Of that luck.
LEAST_SHARE = 0.45  # Of an even weight. A part with less is not worth the slower search.
RESAMPLES = 32


def default_candidates(points: int) -> dict[str, Surrogate]:
    if points == 1:  # A number has no positions for a field to follow.
        return {"MLP": MLP(), "GP": GP()}
    return {
        "NeuralField": NeuralField(),
        "MLP": MLP(),
        "GP": GP(),
        "smooth NeuralField": NeuralField(weight_decay=0.2),
    }


class Choice(NamedTuple):
    """The surrogates that were kept, with a predictor for each set of training rows.

    Attributes:
        gains: The factor by which each part's own idea of its error is off.
        moments: The blend's predictions for the held-out runs.
        errors: Each candidate's RMSE on the first split, as a share of the runs' spread.
    """

    surrogates: dict[str, Surrogate]
    predictors: dict[str, list[Predictor]]
    weights: Float[np.ndarray, " parts"]
    gains: Float[np.ndarray, " parts"]
    moments: Moments
    errors: dict[str, float]

    @property
    def name(self) -> str:
        if len(self.weights) == 1:
            return next(iter(self.surrogates))
        parts = zip(self.weights, self.surrogates, strict=True)
        return " + ".join(f"{weight:.0%} {name}" for weight, name in parts)

    @property
    def predictor(self) -> Predictor:
        return self._blend([predictors[-1] for predictors in self.predictors.values()])

    def train_on(self, subsets: list[Rows], runs: Runs, key: PRNGKeyArray) -> list[Predictor]:
        """The same blend, trained afresh on each of these sets of rows."""
        count = len(self.surrogates)
        tasks = [Task(each, rows, 0) for rows in subsets for each in self.surrogates.values()]
        trained = train_all(tasks, runs, key, "Testing the limits")
        return [self._blend(trained[at : at + count]) for at in range(0, len(tasks), count)]

    def _blend(self, parts: list[Predictor]) -> Predictor:
        return parts[0] if len(parts) == 1 else Blend(tuple(parts), self.weights, self.gains)


def choose(
    candidates: dict[str, Surrogate],
    runs: Runs,
    splits: Splits,
    key: PRNGKeyArray,
    warm: dict[str, list[Predictor]],
) -> Choice:
    """`warm` holds predictors to go on from, which were trained on the same folds."""
    predictors: dict[str, list[Predictor]] = {name: [] for name in candidates}

    def train(names: list[str], upto: int) -> None:
        jobs = [(name, at) for at in range(upto) for name in names if at >= len(predictors[name])]
        tasks = [
            Task(candidates[name], splits.training[at], at, warm[name][at] if warm else None)
            for name, at in jobs
        ]
        for (name, _), predictor in zip(jobs, train_all(tasks, runs, key, "Training"), strict=True):
            predictors[name].append(predictor)

    def predict(names: list[str], upto: int) -> tuple[list[Moments], np.ndarray]:
        train(names, upto)
        moments = [predict_held(name, predictors[name], runs, splits.held[:upto]) for name in names]
        truth = runs.responses[np.concatenate(splits.held[:upto])]
        return moments, np.stack([(truth - each.mean) * runs.emphasis for each in moments])

    names, first = list(candidates), {}
    if len(names) > 1:
        moments, errors = predict(names, 1)
        first = dict(zip(names, np.sqrt((errors**2).mean((1, 2))).tolist(), strict=True))
        names = [names[index] for index in _contenders(moments, errors)]
    else:
        train(names, len(splits.training))
    moments, errors = predict(names, len(splits.held))
    kept, weights = _parts(moments, errors)
    names, moments = [names[index] for index in kept], [moments[index] for index in kept]
    train(names, len(splits.training))
    gains = np.array(list(map(_gain, moments, errors[kept] / runs.emphasis)))
    return Choice(
        {name: candidates[name] for name in names},
        {name: predictors[name] for name in names},
        weights,
        gains,
        moments[0] if len(kept) == 1 else mix(moments, weights, gains),
        first,
    )


def _losses(moments: list[Moments], errors: Float[np.ndarray, "c n k"]) -> Float[np.ndarray, "c n"]:
    """Each run's squared error; or if curves jump, the square of a typical one.

    The few points at a jump would rule a mean square, and favour a ramp that is never right.
    """
    jumps = any(each.jump is not None for each in moments)
    return np.sqrt(abs(errors)).mean(-1) ** 4 if jumps else (errors**2).mean(-1)


def _contenders(moments: list[Moments], errors: Float[np.ndarray, "c n k"]) -> np.ndarray:
    losses = _losses(moments, errors)
    excess = losses - CLEARLY_WORSE**2 * losses[losses.mean(1).argmin()]
    likely = excess.mean(1) <= STANDARD_ERRORS * excess.std(1) / np.sqrt(excess.shape[1])
    # One huge error makes a mean uncertain, and must not keep a poor candidate in.
    return np.flatnonzero(likely & (losses.mean(1) <= CLEARLY_WORSE**6 * losses.mean(1).min()))


def _parts(
    moments: list[Moments], errors: Float[np.ndarray, "c n k"]
) -> tuple[list[int], Float[np.ndarray, " parts"]]:
    """The candidates that are worth a place in the blend, and their weights.

    The weights are averaged over resamples of the runs. Where the runs cannot tell two candidates
    apart, both are kept, which is safer than trusting the luckier one.
    """
    best = int(_losses(moments, errors).mean(1).argmin())
    if moments[best].jump is not None:  # A blend would blur the jump.
        return [best], np.ones(1)
    kept = list(range(len(moments)))
    products = np.einsum("ink,jnk->nij", errors.astype(float), errors.astype(float))
    shares = np.random.default_rng(0).dirichlet(np.ones(len(products)), RESAMPLES)
    grams = np.tensordot(shares, products, 1)
    while len(kept) > 1:
        weights = np.mean([_least_squares_weights(g[np.ix_(kept, kept)]) for g in grams], axis=0)
        if weights.min() >= LEAST_SHARE / len(kept):
            return kept, weights / weights.sum()
        del kept[weights.argmin()]
    return kept, np.ones(1)


def _least_squares_weights(gram: Float[np.ndarray, "c c"]) -> Float[np.ndarray, " c"]:
    gram = gram / max(gram.diagonal().min(), 1e-300)
    even = np.full(len(gram), 1 / len(gram))
    total = {"type": "eq", "fun": lambda w: w.sum() - 1}
    return minimize(lambda w: w @ gram @ w, even, bounds=[(0, 1)] * len(gram), constraints=total).x


def _gain(moments: Moments, errors: Float[np.ndarray, "n k"]) -> float:
    size = np.sqrt(moments.std**2 + (moments.spread**2).sum(1) + 1e-24)
    return float(np.median(abs(errors) / size) / norm.ppf(0.75))
