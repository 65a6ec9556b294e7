"""The fixed random numbers from which errors are drawn, so that a likelihood is a smooth function.

They are correlated across responses and across conditions as the model's errors are.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from guidejax.gaussian.points import EDGE_MARGIN, scrambled_sobol
from guidejax.model.forecast import Noise

MAX_QUASI_DIMENSIONS = 1024  # Beyond so many, quasi-random points are no better than random ones.


class NoiseBlocks(NamedTuple):
    """Blocks of n draws, with noise for each view, and weights on the sketch of the scatter."""

    errors: tuple[Noise, ...]  # Their leading axes are the block and the condition.
    weights: Float[Any, "blocks n few"]


class Dependence(eqx.Module):
    """How the errors of some responses go together.

    Attributes:
        coupling: The correlation of the first m rows of each response's factor.
        across_conditions: For each response, the correlation of its errors from one condition to
            another: first that of most rows, and then that of the rows of the surrogate's spread.
        sizes: For each response, its length, the rows of its factor, and those before the spread.
    """

    coupling: Float[Any, "r m r m"]
    across_conditions: Float[Any, "r 2 conditions conditions"]
    sizes: tuple[tuple[int, int, int], ...] = eqx.field(static=True)

    def draws(self, blocks: int, count: int, sketch: int) -> NoiseBlocks:
        """Blocks of `count` draws each, with weights for a sketch of so many made parts."""
        responses, coupled = self.coupling.shape[:2]
        conditions, total = self.across_conditions.shape[-1], blocks * count
        rows = max([coupled, *(rank for _, rank, _ in self.sizes)])
        # The leading rows matter most, and get the best spread coordinates.
        normals = ndtri(quasi_random(total, sketch + (rows * responses + 2) * conditions))
        weights, normals = np.split(normals, [sketch], axis=1)
        normals = normals.reshape(total, -1, conditions).T
        for_size, for_jump = normals[:, 0], normals[:, 1]
        by_row = normals[:, 2:].reshape(conditions, rows, responses, total).transpose(0, 3, 2, 1)
        by_row = self._coupled(by_row)
        rng, errors = np.random.default_rng(total), []
        for index, (length, rank, before_spread) in enumerate(self.sizes):
            most, of_spread = map(_root, np.asarray(self.across_conditions[index]))
            first, rest = np.split(by_row[:, :, index, :rank], [before_spread], axis=-1)
            for_factor = np.concatenate([_mixed(most, first), _mixed(of_spread, rest)], axis=-1)
            for_diagonal = rng.standard_normal((conditions, total, length), np.float32)
            parts = for_factor, *(_mixed(most, each) for each in (for_diagonal, for_size, for_jump))
            errors.append(Noise(*(_in_blocks(part, blocks) for part in parts)))
        return NoiseBlocks(tuple(errors), np.float32(weights).reshape(blocks, count, sketch))

    def _coupled(self, normals: Float[np.ndarray, "*n r rows"]) -> Float[np.ndarray, "*n r rows"]:
        """Independent normals, with their leading rows correlated across the responses."""
        responses, coupled = self.coupling.shape[:2]
        flat, (leading, rest) = responses * coupled, np.split(normals, [coupled], axis=-1)
        mixed = leading.reshape(*leading.shape[:-2], flat) @ _root(
            np.reshape(self.coupling, (flat, flat))
        )
        return np.concatenate([mixed.reshape(leading.shape), rest], axis=-1)


@lru_cache(maxsize=8)
def quasi_random(count: int, dimension: int) -> Float[np.ndarray, "count dimension"]:
    """Evenly spread points inside the unit cube. The count is a power of two."""
    even = scrambled_sobol(count, min(dimension, MAX_QUASI_DIMENSIONS))
    rest = np.random.default_rng(count).random((count, dimension - even.shape[1]))
    return np.hstack([even, rest]).clip(EDGE_MARGIN, 1 - EDGE_MARGIN)


def _root(correlation: Float[np.ndarray, "m m"]) -> Float[np.ndarray, "m m"]:
    """The symmetric square root, which a singular matrix has too."""
    values, vectors = np.linalg.eigh(correlation)
    return (vectors * np.sqrt(values.clip(0))) @ vectors.T


def _mixed(root: Float[np.ndarray, "c c"], normals: Float[np.ndarray, "c ..."]) -> np.ndarray:
    return np.tensordot(root, normals, 1)


def _in_blocks(normals: Float[np.ndarray, "c total ..."], blocks: int) -> np.ndarray:
    return np.stack(np.split(normals.astype(np.float32), blocks, axis=1))
