"""The posterior over designs: the space's prior times the probability of meeting the spec."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from scipy.special import expit

from guidejax.errors import InputError, require_count
from guidejax.gaussian.points import EDGE_MARGIN
from guidejax.inverse.likelihood.joint import Likelihood
from guidejax.problem.chart import Chart
from guidejax.problem.draws import draw_positions
from guidejax.sampling.base import Density, Particle
from guidejax.sampling.coordinates import from_cube


class Assessment(NamedTuple):
    """Designs in the user's units, the chance that each works, and that of each requirement."""

    vectors: Float[np.ndarray, "n d"]
    probability: Float[np.ndarray, " n"]
    requirements: Float[np.ndarray, "n requirements"]

    def take(self, rows: np.ndarray | slice) -> Assessment:
        return Assessment(*(part[rows] for part in self))

    def join(self, other: Assessment) -> Assessment:
        return Assessment(*map(np.concatenate, zip(self, other, strict=True)))


class Posterior(Density):
    """A pytree of pure functions of one vector, for samplers here and for your own.

    `x` is a design in the user's units, with labels as their indices. `u` is unconstrained, and
    has one coordinate for each parameter that is neither fixed nor set by an equality, and one
    more if the constraints offer a choice of equalities.
    """

    likelihood: Likelihood
    chart: Chart

    def log_likelihood(self, x: Float[Array, " d"]) -> Float[Array, ""]:
        """The log probability that the design meets the spec (Eq. 3)."""
        return self.likelihood(self._offsets(x))

    def log_density(self, x: Float[Array, " d"]) -> Float[Array, ""]:
        """Up to a constant, and −inf outside the space."""
        offsets = self._offsets(x)
        value = self.chart.log_prior(offsets, in_cube=False) + self.likelihood(offsets)
        return jnp.where(self.chart.region.violation(offsets) == 0, value, -jnp.inf)

    def to_design(self, u: Float[Array, "*n free"]) -> Float[Array, "*n d"]:
        return self.offsets_at(jnp.asarray(u)) + self.chart.region.origin

    def offsets_at(self, position: Float[Array, "*n free"]) -> Float[Array, "*n d"]:
        """The design at free coordinates, in the form that the likelihood takes."""
        return self.chart.offsets(_to_cube(position))

    def initial(self, key: PRNGKeyArray, n: int) -> Float[Array, "n free"]:
        """Draws of `u` from the prior, all within the constraints."""
        require_count("n", n)
        return jax.device_put(draw_positions(self.chart, n, key))

    def evaluate(self, position: Float[Array, " free"]) -> Particle:
        log_prior, violation = self.prior_terms(position)
        log_likelihood = self.likelihood(self.offsets_at(position))
        return Particle(position, log_prior, log_likelihood, violation)

    def prior_terms(self, position: Float[Array, " free"]) -> tuple[Array, Array]:
        cube = _to_cube(position)
        in_cube = self.chart.log_prior(self.chart.offsets(cube), in_cube=True)
        jacobian = (jax.nn.log_sigmoid(position) + jax.nn.log_sigmoid(-position)).sum()
        return in_cube + jacobian, self.chart.violation(cube)

    def residuals(self, position: Float[Array, " free"]) -> Float[Array, " m"]:
        return self.likelihood.residuals(self.offsets_at(position))

    def assess(self, vectors: Float[np.ndarray, "n d"]) -> Assessment:
        """The probabilities that are reported. It runs on the host."""
        scores = self.likelihood.score_all(vectors - self.chart.region.origin)
        return Assessment(vectors, *(np.exp(part.astype(float)) for part in scores[:2]))

    def as_reported(self) -> Posterior:
        """The same at the accuracy of `assess`, which is then quicker to call many times."""
        return replace(self, likelihood=self.likelihood.as_reported())

    def vectors(self, positions: Float[np.ndarray, "n free"]) -> Float[np.ndarray, "n d"]:
        """`to_design` on the host, in float64."""
        return self.chart.vectors(expit(np.asarray(positions, float)))

    def allows(self, positions: Float[np.ndarray, "n free"]) -> np.ndarray:
        """Which positions meet the constraints, in float64."""
        return self.chart.violation(expit(np.asarray(positions, float))) == 0

    @property
    def discrete(self) -> np.ndarray:
        return self.chart.discrete_mask

    @property
    def stepped(self) -> np.ndarray:
        return self.chart.stepped_mask

    def _offsets(self, x: Float[Array, " d"]) -> Float[Array, " d"]:
        if jnp.shape(x) != (shape := self.chart.region.origin.shape):
            raise InputError(
                f"A design has shape {shape}, not {jnp.shape(x)}. Batch with jax.vmap."
            )
        return jnp.asarray(x) - self.chart.region.origin


def _to_cube(position: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """The sigmoid, kept off 0 and 1, which lie outside the last bin of a discrete parameter."""
    cube = jax.nn.sigmoid(position)
    return cube.clip(jnp.finfo(cube.dtype).tiny, 1 - jnp.finfo(cube.dtype).eps)


def to_free(cube: Float[np.ndarray, "n free"]) -> Float[np.ndarray, "n free"]:
    """The inverse of the sigmoid, on the host. A face of the cube gives a large, finite number."""
    return from_cube(np.clip(cube, EDGE_MARGIN, 1 - EDGE_MARGIN))
