"""Coordinates in which a density is about as wide in every direction, for gradient samplers."""

import math
from typing import Any

import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from guidejax.runtime.control import numerics
from guidejax.runtime.linear import eigh
from guidejax.sampling.base import Density, Particle

PRIOR_VARIANCE = math.pi**2 / 3  # That of the standard logistic distribution.


class Whitened(Density):
    """A density over w, where the position is `root @ w`.

    `root` is (I + σ² JᵀJ)^(−1/2), with σ² the prior's variance and J the residuals' Jacobian: the
    Gauss–Newton estimate of the posterior's shape. It takes out correlations, which a sampler's own
    diagonal mass matrix cannot. Stepped coordinates stay as they are.
    """

    density: Density
    root: Float[Any, "d d"]
    inverse: Float[Any, "d d"]

    @classmethod
    def at(cls, density: Density, positions: Float[Any, "n d"]) -> Whitened:
        """With JᵀJ averaged over the positions, so that one metric serves all their regions."""
        xp, smooth = numerics(), ~density.stepped
        slopes = (density.linearised(positions).jacobian * smooth).reshape(-1, len(smooth))
        values, vectors = eigh(slopes.T @ slopes / len(positions))
        widths = (1 + PRIOR_VARIANCE * values.clip(0)) ** -0.5
        identity, both_smooth = xp.eye(len(smooth), dtype=widths.dtype), np.outer(smooth, smooth)
        root, inverse = ((vectors * scale) @ vectors.T for scale in (widths, 1 / widths))
        return cls(density, *(xp.where(both_smooth, each, identity) for each in (root, inverse)))

    def evaluate(self, position: Float[Array, " d"]) -> Particle:
        return self.density.evaluate(self.root @ position)._replace(position=position)

    def residuals(self, position: Float[Array, " d"]) -> Float[Array, " m"]:
        return self.density.residuals(self.root @ position)

    def initial(self, key: PRNGKeyArray, n: int) -> Float[Array, "n d"]:
        return self.density.initial(key, n) @ self.inverse

    @property
    def discrete(self) -> np.ndarray:
        return self.density.discrete

    @property
    def stepped(self) -> np.ndarray:
        return self.density.stepped
