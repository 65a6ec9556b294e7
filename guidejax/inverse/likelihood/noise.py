"""The fixed random numbers from which errors are drawn, so that a likelihood is a smooth function.

They are correlated across responses and across conditions as the model's errors are.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from guidejax.model.forecast import Noise

MAX_QUASI_DIMENSIONS = 1024  # Beyond so many, quasi-random points are no better than random ones.


class Draws(NamedTuple):
    """Blocks of n draws, with noise for each view, and weights on the sketch of the scatter."""

    errors: tuple[Noise, ...]  # Their leading axes are the block and the condition.
    weights: Float[Any, "blocks n few"]


class Dependence(eqx.Module):
    """How the errors of some responses go together.

    Attributes:
        coupling: The correlation of the first m rows of each response's factor.
        across_conditions: For each response, the correlation of its errors from one condition to
            another: first that of most rows, and then that of the rows of the surrogate's spread.
        sizes: For each response, its points, the rows of its factor, and those before the spread.
    """

    coupling: Float[Any, "r m r m"]
    across_conditions: Float[Any, "r 2 conditions conditions"]
    sizes: tuple[tuple[int, int, int], ...] = eqx.field(static=True)

    def draws(self, blocks: int, count: int, sketch: int) -> Draws:
        responses, coupled = self.coupling.shape[:2]
        conditions, total = self.across_conditions.shape[-1], blocks * count
        rows = max([coupled, *(rank for _, rank, _ in self.sizes)])
        # The leading rows matter most, and get the best spread coordinates.
        normals = ndtri(quasi_random(total, sketch + (rows * responses + 2) * conditions))
        weights, normals = np.split(normals, [sketch], axis=1)
        normals = normals.reshape(total, -1, conditions).T
        size, jump = normals[:, 0], normals[:, 1]
        shared = normals[:, 2:].reshape(conditions, rows, responses, total).transpose(0, 3, 2, 1)
        flat, leading = responses * coupled, shared[..., :coupled]
        mixing = _root(np.reshape(self.coupling, (flat, flat)))
        leading = (leading.reshape(conditions, total, flat) @ mixing).reshape(leading.shape)
        shared = np.concatenate([leading, shared[..., coupled:]], axis=-1)
        rng, errors = np.random.default_rng(total), []
        for index, (points, rank, before_spread) in enumerate(self.sizes):
            most, of_spread = map(_root, np.asarray(self.across_conditions[index]))
            first, rest = np.split(shared[:, :, index, :rank], [before_spread], axis=-1)
            own = rng.standard_normal((conditions, total, points), np.float32)
            joined = np.concatenate([_mixed(most, first), _mixed(of_spread, rest)], axis=-1)
            parts = joined, *(_mixed(most, each) for each in (own, size, jump))
            errors.append(Noise(*(_in_blocks(part, blocks) for part in parts)))
        return Draws(tuple(errors), np.float32(weights).reshape(blocks, count, sketch))


@lru_cache(maxsize=8)
def quasi_random(count: int, dimension: int) -> Float[np.ndarray, "count dimension"]:
    """Scrambled Sobol points, unrelated between counts, which are powers of two."""
    from scipy.stats import qmc

    even = qmc.Sobol(min(dimension, MAX_QUASI_DIMENSIONS), rng=count).random(count)
    rest = np.random.default_rng(count).random((count, dimension - even.shape[1]))
    return np.hstack([even, rest]).clip(1e-7, 1 - 1e-7)


def _root(correlation: Float[np.ndarray, "m m"]) -> Float[np.ndarray, "m m"]:
    """The symmetric square root, which a singular matrix has too."""
    values, vectors = np.linalg.eigh(correlation)
    return (vectors * np.sqrt(values.clip(0))) @ vectors.T


def _mixed(root: Float[np.ndarray, "c c"], normals: Float[np.ndarray, "c ..."]) -> np.ndarray:
    return np.tensordot(root, normals, 1)


def _in_blocks(normals: Float[np.ndarray, "c total ..."], blocks: int) -> np.ndarray:
    return np.stack(np.split(normals.astype(np.float32), blocks, axis=1))
