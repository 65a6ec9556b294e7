"""Choosing among surrogates, or blending them, by their error on held-out runs.

All train on the first split. Only those that stand a chance go on to the others, and only those
that are kept train on all the runs.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, PRNGKeyArray
from scipy.optimize import minimize
from scipy.special import ndtri

from guidejax.model.fitting.holdout import Rows, Splits, Task, predict_held, train_all
from guidejax.surrogates.base import Moments, Predictor, Runs, Surrogate
from guidejax.surrogates.blend import Blend, mix
from guidejax.surrogates.field import NeuralField
from guidejax.surrogates.gp import GP
from guidejax.surrogates.mlp import MLP

# A candidate drops out if its error is clearly over so many times the best one's,
CLEARLY_WORSE, STANDARD_ERRORS = 1.15, 1.5
# or over this many, clearly or not: one huge error makes a mean uncertain, and must not keep it in.
HOPELESS = CLEARLY_WORSE**3
LEAST_SHARE = 0.45  # Of an even weight. A part with less is not worth the slower search.
RESAMPLES = 32
SMOOTH_DECAY = 0.2  # The weight decay that suits noisy curves.


def default_candidates(points: int) -> dict[str, Surrogate]:
    if points == 1:  # A number has no positions for a field to follow.
        return {"MLP": MLP(), "GP": GP()}
    return {
        "NeuralField": NeuralField(),
        "MLP": MLP(),
        "GP": GP(),
        "smooth NeuralField": NeuralField(weight_decay=SMOOTH_DECAY),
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
        trained = train_all(tasks, runs, key, "Finding the model's limits")
        return [self._blend(trained[at : at + count]) for at in range(0, len(tasks), count)]

    def _blend(self, parts: list[Predictor]) -> Predictor:
        return parts[0] if len(parts) == 1 else Blend(tuple(parts), self.weights, self.gains)


class _Contest:
    """The candidates' predictors, each of which is trained when it is first needed."""

    def __init__(
        self,
        candidates: dict[str, Surrogate],
        runs: Runs,
        splits: Splits,
        key: PRNGKeyArray,
        previous: dict[str, list[Predictor]],
    ):
        self.candidates, self.runs, self.splits = candidates, runs, splits
        self.key, self.previous = key, previous
        self.predictors: dict[str, list[Predictor]] = {name: [] for name in candidates}

    def train(self, names: list[str], splits: int) -> None:
        """Train these candidates on the first so many splits."""
        owners, tasks = [], []
        for split, name in product(range(splits), names):
            if split >= len(self.predictors[name]):
                start = self.previous[name][split] if self.previous else None
                owners.append(name)
                tasks.append(Task(self.candidates[name], self.splits.training[split], split, start))
        trained = train_all(tasks, self.runs, self.key, f"Training {', '.join(names)}")
        for name, predictor in zip(owners, trained, strict=True):
            self.predictors[name].append(predictor)

    def test(
        self, names: list[str], splits: int
    ) -> tuple[list[Moments], Float[np.ndarray, "c n k"]]:
        """Their moments for the held-out runs of those splits, and their errors in one unit."""
        self.train(names, splits)
        held = self.splits.held[:splits]
        moments = [predict_held(name, self.predictors[name], self.runs, held) for name in names]
        truth = self.runs.responses[np.concatenate(held)]
        return moments, np.stack([(truth - each.mean) * self.runs.emphasis for each in moments])


def choose(
    candidates: dict[str, Surrogate],
    runs: Runs,
    splits: Splits,
    key: PRNGKeyArray,
    previous: dict[str, list[Predictor]],
) -> Choice:
    """The best candidate or blend. Training goes on from any `previous` predictors of the folds."""
    contest = _Contest(candidates, runs, splits, key, previous)
    names, first_errors = list(candidates), {}
    if len(names) > 1:
        moments, errors = contest.test(names, 1)
        first_errors = dict(zip(names, np.sqrt((errors**2).mean((1, 2))).tolist(), strict=True))
        names = [names[index] for index in _contenders(moments, errors)]
    else:  # With nothing to choose, all its trainings can run side by side.
        contest.train(names, len(splits.training))

    moments, errors = contest.test(names, len(splits.held))
    kept, weights = blend_weights(moments, errors)
    names, moments = [names[index] for index in kept], [moments[index] for index in kept]
    contest.train(names, len(splits.training))
    gains = np.array(list(map(_gain, moments, errors[kept] / runs.emphasis, strict=True)))
    return Choice(
        surrogates={name: candidates[name] for name in names},
        predictors={name: contest.predictors[name] for name in names},
        weights=weights,
        gains=gains,
        moments=moments[0] if len(kept) == 1 else mix(moments, weights, gains),
        errors=first_errors,
    )


def _losses(moments: list[Moments], errors: Float[np.ndarray, "c n k"]) -> Float[np.ndarray, "c n"]:
    """Each run's squared error; or if curves jump, the square of a typical one.

    The few points at a jump would rule a mean square, and favour a ramp that is never right.
    """
    jumps = any(each.jump is not None for each in moments)
    return np.sqrt(abs(errors)).mean(-1) ** 4 if jumps else (errors**2).mean(-1)


def _contenders(moments: list[Moments], errors: Float[np.ndarray, "c n k"]) -> np.ndarray:
    """The indices of the candidates that may yet turn out best."""
    losses = _losses(moments, errors)
    excess = losses - CLEARLY_WORSE**2 * losses[losses.mean(1).argmin()]
    likely = excess.mean(1) <= STANDARD_ERRORS * excess.std(1) / np.sqrt(excess.shape[1])
    return np.flatnonzero(likely & (losses.mean(1) <= HOPELESS**2 * losses.mean(1).min()))


def blend_weights(
    moments: list[Moments], errors: Float[np.ndarray, "c n k"]
) -> tuple[list[int], Float[np.ndarray, " parts"]]:
    """The candidates that are worth a place in the blend, and their weights.

    The weights are averaged over a Bayesian bootstrap of the runs. Where the runs cannot tell two
    candidates apart, both are kept, which is safer than trusting the luckier one.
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
    """The shares w, which add up to 1, with the least wᵀ gram w."""
    gram = gram / max(gram.diagonal().min(), 1e-300)
    even = np.full(len(gram), 1 / len(gram))
    total = {"type": "eq", "fun": lambda w: w.sum() - 1}
    return minimize(lambda w: w @ gram @ w, even, bounds=[(0, 1)] * len(gram), constraints=total).x


def _gain(moments: Moments, errors: Float[np.ndarray, "n k"]) -> float:
    """The errors' size over the predicted one, from their median as if they were Gaussian."""
    size = np.sqrt(moments.std**2 + (moments.spread**2).sum(1) + 1e-24)
    return float(np.median(abs(errors) / size) / ndtri(0.75))
