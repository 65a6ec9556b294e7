"""What a surrogate is. Subclass `Surrogate` and `Predictor` to bring your own."""

import abc
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int, PRNGKeyArray


class Runs(NamedTuple):
    """Training data, standardised. A curve in the user's units is `centre + scale * response`.

    Attributes:
        features: The designs: standardised numbers, then an indicator for each label.
        groups: Runs with the same number repeat one another, and stay on one side of a split.
        grid: Where the points lie, standardised.
        jumps: If the curves jump, the first point after each run's jump, or k where it has none.
    """

    features: Float[np.ndarray, "n features"]
    responses: Float[np.ndarray, "n k"]
    groups: Int[np.ndarray, " n"]
    grid: Float[np.ndarray, " k"]
    centre: Float[np.ndarray, " k"]
    scale: Float[np.ndarray, " k"]
    jumps: Int[np.ndarray, " n"] | None = None

    @property
    def emphasis(self) -> Float[np.ndarray, " k"]:
        """Factors that put all the points in one unit: the scales over their root mean square."""
        return self.scale / np.sqrt(np.mean(self.scale**2))

    def at(self, indices: Int[np.ndarray, " m"]) -> Runs:
        """The runs at some of their points. The curves must not jump."""
        names = "responses", "grid", "centre", "scale"
        return self._replace(**{name: getattr(self, name)[..., indices] for name in names})

    def take(self, rows: np.ndarray) -> Runs:
        names = ("features", "responses", "groups", *(() if self.jumps is None else ("jumps",)))
        return self._replace(**{name: getattr(self, name)[rows] for name in names})

    def folds(self, count: int, rng: np.random.Generator) -> Int[np.ndarray, " n"]:
        """Deal the groups at random into `count` folds. Appended runs change no earlier fold."""
        index, labels = pd.factorize(self.groups)
        # Each `count` groups in a row get a permutation of the folds.
        permutations = rng.spawn(1)[0].random((math.ceil(len(labels) / count), count)).argsort(1)
        return permutations.ravel()[index]


class Jump(NamedTuple):
    """A step of `size` that each point takes with these log odds, as where a specimen breaks."""

    size: Float[Any, "*n k"]
    log_odds: Float[Any, "*n k"]

    @property
    def mean(self) -> Float[Array, "*n k"]:
        return jax.nn.sigmoid(self.log_odds) * self.size

    @property
    def variance(self) -> Float[Array, "*n k"]:
        return jax.nn.sigmoid(-self.log_odds) * self.size * self.mean


class Moments(NamedTuple):
    """A raw prediction of one standardised curve. `fit` calibrates both kinds of uncertainty.

    Attributes:
        std: Uncertainty at each point, whose correlation along the curve is left open.
        spread: Uncertainty with its own covariance, `spread.T @ spread`. It may have no rows.
        jump: A second branch. `mean` includes its share, and `std` and `spread` hold on each.
    """

    mean: Float[Array, " k"]
    std: Float[Array, " k"]
    spread: Float[Array, "m k"]
    jump: Jump | None = None


class Predictor(eqx.Module):
    """A trained surrogate: a pytree, and a pure JAX function of one design's features."""

    @abc.abstractmethod
    def __call__(self, features: Float[Array, " features"]) -> Moments: ...

    def mean_at(
        self, features: Float[Array, " features"], indices: Int[np.ndarray, " m"]
    ) -> Float[Array, " m"]:
        """The mean at some points. A predictor overrides this if it can skip the others."""
        return Moments(*self(features)).mean[indices]

    def correlation(self) -> Float[np.ndarray, "samples k"] | None:
        """Curves with the correlation that `std` has. With `None`, held-out errors give it."""
        return None


class Surrogate(eqx.Module):
    """The settings of a way to learn curves."""

    @abc.abstractmethod
    def train(self, runs: Runs, key: PRNGKeyArray) -> Predictor:
        """Learn from `runs`. `fit` may call this several times, on different parts of the data."""

    def retrain(self, runs: Runs, key: PRNGKeyArray, previous: Any) -> Predictor:
        """Learn again after runs were appended. `previous` came from `train` with the same key."""
        return self.train(runs, key)
