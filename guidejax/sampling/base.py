"""What a sampler is, and what it samples. Subclass `Sampler` to bring your own."""

import abc
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from guidejax.runtime.batching import batch_map

CHUNK = 64  # Designs that are scored at a time. More would not stay in a core's cache.


class Point(NamedTuple):
    """A position in free coordinates, with the terms of its density.

    The prior's term leaves out the constraints: `violation` is 0 where they hold.
    """

    position: Float[Any, "*n d"]
    log_prior: Float[Any, "*n"]
    log_likelihood: Float[Any, "*n"]
    violation: Float[Any, "*n"]

    def log_density(self, power: Any = 1.0) -> Float[Array, "*n"]:
        return jnp.where(
            self.violation == 0, self.log_prior + power * self.log_likelihood, -jnp.inf
        )

    def take(self, rows: Any) -> "Point":
        return Point(*(leaf[rows] for leaf in self))

    def join(self, other: "Point") -> "Point":
        return Point(*map(np.concatenate, zip(self, other, strict=True)))


class Density(eqx.Module):
    """A prior times a likelihood, on coordinates in which a flat prior is standard logistic."""

    @abc.abstractmethod
    def point(self, position: Float[Array, " d"]) -> Point: ...

    @abc.abstractmethod
    def initial(self, key: PRNGKeyArray, n: int) -> Float[Array, "n d"]:
        """Draws from the prior."""

    @property
    @abc.abstractmethod
    def discrete(self) -> np.ndarray:
        """Which coordinates matter only through a step function."""

    @property
    def stepped(self) -> np.ndarray:
        """Which coordinates the likelihood jumps along: the discrete ones, and those with gaps."""
        return self.discrete

    def free_log_density(self, position: Float[Array, " d"]) -> Float[Array, ""]:
        """The log density in free coordinates, with its Jacobian; −inf outside the constraints."""
        return self.point(position).log_density()

    def points(self, positions: Float[Any, "n d"]) -> Point:
        """`point` for a batch, on the host."""
        return batch_map(_point, np.asarray(positions, float_type()), self, chunk=CHUNK)


class Draws(NamedTuple):
    """Equally weighted draws in free coordinates, and anything that the sampler has to report."""

    positions: Float[Any, "chains draws d"]
    divergences: int = 0
    statistics: dict[str, Any] | None = None


class Sampler(eqx.Module):
    """The settings of a way to draw from a density."""

    points: ClassVar[int] = 128
    """Quasi-random points for each likelihood. Fewer are faster, and rougher."""

    @abc.abstractmethod
    def sample(
        self, density: Density, starts: Float[np.ndarray, "starts d"], key: PRNGKeyArray
    ) -> Draws:
        """Draw from `density`. `starts` are separate points of its support, the best first."""


def float_type() -> np.dtype:
    return jax.dtypes.canonicalize_dtype(float)


def _point(position: Float[Array, " d"], density: Density) -> Point:
    return density.point(position)
