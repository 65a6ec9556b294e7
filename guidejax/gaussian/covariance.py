"""Covariances, by the few things that the integration asks of them.

Each gives its `variance`, a `row` or some `rows`, the whole `matrix`, that matrix `times` a vector,
and itself `extended` by further variables that are weighted sums of its own.
"""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

# Appends weighted sums along the last axis, with the weights raised to a power.
Extension = Callable[[Array, int], Array]
# XLA's CPU code for a vector times a matrix walks down the columns. Past this length, a sum of
# whole rows is several times as fast.
LONG_VECTOR = 32


def dot(left: Array, right: Array) -> Array:
    """A matrix product at full precision, which GPUs do not give by default."""
    if left.ndim == 1 and right.ndim == 2 and len(left) > LONG_VECTOR:
        return (left[:, None] * right).sum(0)
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


class Dense(eqx.Module):
    """A covariance given in full."""

    matrix: Float[Array, "k k"]

    @property
    def variance(self) -> Float[Array, " k"]:
        return jnp.diagonal(self.matrix)

    def row(self, index: Int[Array, ""]) -> Float[Array, " k"]:
        return self.matrix[index]

    def rows(self, indices: Int[Array, " r"]) -> Float[Array, "r k"]:
        # Derivatives pass through here, and should be symmetric.
        return (self.matrix + self.matrix.T)[indices] / 2

    def times(self, vector: Float[Array, " k"]) -> Float[Array, " k"]:
        return dot(self.matrix, vector)

    def extended(self, extend: Extension) -> Dense:
        return Dense(extend(extend(self.matrix, 1).T, 1))


class LowRank(eqx.Module):
    """`factor.T @ factor + diag(noise)`, whose cost is linear in the number of variables."""

    factor: Float[Array, "rank k"]
    noise: Float[Array, " k"]

    @property
    def matrix(self) -> Float[Array, "k k"]:
        return self.rows(jnp.arange(len(self.noise)))

    @property
    def variance(self) -> Float[Array, " k"]:
        return (self.factor**2).sum(0) + self.noise

    def row(self, index: Int[Array, ""]) -> Float[Array, " k"]:
        return self.rows(index)

    def rows(self, indices: Int[Array, "*r"]) -> Float[Array, "*r k"]:
        own = indices[..., None] == jnp.arange(len(self.noise))
        return dot(self.factor[:, indices].T, self.factor) + own * self.noise

    def times(self, vector: Float[Array, " k"]) -> Float[Array, " k"]:
        return dot(dot(self.factor, vector), self.factor) + self.noise * vector

    def extended(self, extend: Extension) -> LowRank:
        """A new variable's share of the noise counts as its own, which errs toward caution."""
        return LowRank(extend(self.factor, 1), extend(self.noise, 2))


Covariance = Dense | LowRank
