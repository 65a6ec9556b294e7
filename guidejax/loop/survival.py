"""The chance that a run gives a curve at all, learned from those that failed."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr
from jaxtyping import Array, Float
from scipy.spatial import KDTree

from guidejax.inverse.posterior import Posterior
from guidejax.problem.chart import Encoder
from guidejax.problem.dataset import Dataset
from guidejax.runtime.batching import batch_map
from guidejax.runtime.seeds import next_key
from guidejax.surrogates.base import Predictor, Runs
from guidejax.surrogates.gp import GP, TUNING_RUNS

LEAST_DOUBT = 0.3  # Of a label of ±1. No place is ruled out for good.


class Survival(eqx.Module):
    """A Gaussian process on labels of ±1.

    Its lengths find the parameters that failures depend on, and its noise absorbs those that
    come at random, as from a lost machine.
    """

    encoder: Encoder
    predictor: Predictor

    @classmethod
    def learn(cls, data: Dataset, rng: np.random.Generator) -> "Survival":
        origin = data.space.origin
        good, bad = (data.space.vectors(runs) - origin for runs in (data.designs, data.failed))
        encoder = Encoder.of(data.space, np.vstack([good, bad]))
        good, bad = encoder(good), encoder(bad)[-TUNING_RUNS // 2 :]
        # Of many good runs, those beside the failures mark the border, and the rest are sampled.
        order, room = np.argsort(KDTree(bad).query(good)[0]), TUNING_RUNS - len(bad)
        good = good[np.append(order[: room // 2], rng.permutation(order[room // 2 :]))[:room]]
        labels = np.repeat([[1.0], [-1.0]], [len(good), len(bad)], axis=0)
        grid = centre = np.zeros(1)
        runs = Runs(np.vstack([good, bad]), labels, np.arange(len(labels)), grid, centre, 1 + grid)
        return cls(encoder, GP().train(runs, next_key(rng)))

    def __call__(self, offsets: Float[Array, " d"]) -> Float[Array, ""]:
        """The log probability."""
        mean, std, spread, _ = self.predictor(self.encoder(offsets))
        return log_ndtr(mean / jnp.sqrt(std**2 + (spread**2).sum() + LEAST_DOUBT**2))[0]

    def probability(self, offsets: Float[np.ndarray, "n d"]) -> Float[np.ndarray, " n"]:
        return np.exp(batch_map(_log_probability, offsets, self, chunk=64))


def _log_probability(offsets: Float[Array, " d"], survival: Survival) -> Float[Array, ""]:
    return survival(offsets)


class Wary(Posterior):
    """The posterior of designs whose run both ends well and meets the target."""

    survival: Survival

    @classmethod
    def of(cls, posterior: Posterior, survival: Survival) -> "Wary":
        return cls(**vars(posterior), survival=survival)

    def _score(self, offsets: Float[Array, " d"]) -> Float[Array, ""]:
        return super()._score(offsets) + self.survival(offsets + self.shift)
