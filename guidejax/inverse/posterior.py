"""The posterior over designs: the space's prior times the probability of meeting the target."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import constraints
from numpyro.distributions.transforms import biject_to
from scipy.special import expit, logit

from guidejax.errors import InputError, require_count
from guidejax.inverse.probability import require_model
from guidejax.model.forecast import Forecast
from guidejax.model.forecasters import Forecaster
from guidejax.model.model import Model
from guidejax.problem.band import Band, Between, Limits
from guidejax.problem.chart import Chart
from guidejax.problem.draws import draw
from guidejax.problem.space import Space
from guidejax.problem.target import Target
from guidejax.runtime.seeds import generator
from guidejax.sampling.base import Density, Point

_to_cube = biject_to(constraints.unit_interval)


class Posterior(Density):
    """A pytree of pure functions of one vector, for samplers here and for your own.

    `x` is a design in the user's units, with labels as their indices. `u` is unconstrained, and
    has one coordinate for each parameter that is neither fixed nor set by an equality, and one
    more if the constraints offer a choice of equalities.
    """

    forecaster: Forecaster
    band: Band
    between: Between
    chart: Chart
    shift: Float[Any, " d"]  # From the search space's origin to the model's.
    integration_points: int = eqx.field(static=True)

    def log_likelihood(self, x: Float[Array, " d"]) -> Float[Array, ""]:
        """The log probability that the design meets the target (Eq. 3)."""
        return self._score(self._offsets(x))

    def log_density(self, x: Float[Array, " d"]) -> Float[Array, ""]:
        """Up to a constant, and −inf outside the space."""
        offsets = self._offsets(x)
        value = self.chart.log_prior(offsets, in_cube=False) + self._score(offsets)
        return jnp.where(self.chart.region.violation(offsets) == 0, value, -jnp.inf)

    def to_design(self, u: Float[Array, "*n free"]) -> Float[Array, "*n d"]:
        return self.chart.offsets(_to_cube(jnp.asarray(u))) + self.chart.region.origin

    def initial(self, key: PRNGKeyArray, n: int) -> Float[Array, "n free"]:
        """Draws of `u` from the prior, all within the constraints. It runs on the host."""
        require_count("n", n)
        return jax.device_put(to_free(draw(self.chart, n, generator(key))))

    def point(self, position: Float[Array, " free"]) -> Point:
        log_prior, violation = self.prior_terms(position)
        log_likelihood = self._score(self.chart.offsets(_to_cube(position)))
        return Point(position, log_prior, log_likelihood, violation)

    def prior_terms(self, position: Float[Array, " free"]) -> tuple[Array, Array]:
        cube = _to_cube(position)
        jacobian = _to_cube.log_abs_det_jacobian(position, cube).sum()
        log_prior = self.chart.log_prior(self.chart.offsets(cube), in_cube=True) + jacobian
        return log_prior, self.chart.violation(cube)

    def residuals(self, position: Float[Array, " free"]) -> Float[Array, " m"]:
        """How far each point is from its band's middle, or from a σ inside a lone limit."""
        forecast, (lower, upper) = self.forecast(self.chart.offsets(_to_cube(position))), self.band
        variance = jax.lax.stop_gradient(forecast.total_variance()) + 1e-12
        closed, std = jnp.isfinite(upper - lower), jnp.sqrt(variance)
        half = jnp.where(closed, upper - lower, 0) / 2
        nearest = jax.lax.stop_gradient(forecast.mean).clip(lower + std, upper - std)
        wanted = jnp.where(closed, lower + half, nearest)
        gaps = jnp.where(wanted == forecast.mean, 0, forecast.mean - wanted)
        return gaps / jnp.sqrt(half**2 + variance)

    def forecast(self, offsets: Float[Array, " d"]) -> Forecast:
        with jax.default_matmul_precision("highest"):  # Under the user's own `jit` as well.
            return self.forecaster(offsets + self.shift).extended(self.between)

    def vectors(self, positions: Float[np.ndarray, "n free"]) -> Float[np.ndarray, "n d"]:
        """`to_design` on the host, in float64."""
        return self.chart.vectors(expit(np.asarray(positions, float)))

    def allows(self, positions: Float[np.ndarray, "n free"]) -> np.ndarray:
        """Which positions meet the constraints, in float64."""
        return self.chart.violation(expit(np.asarray(positions, float))) == 0

    @property
    def limits(self) -> Limits:
        return Limits(self.band, self.between)

    @property
    def discrete(self) -> np.ndarray:
        return np.array(self.chart.discrete or [False])

    @property
    def stepped(self) -> np.ndarray:
        return np.array(self.chart.stepped or [False])

    def _offsets(self, x: Float[Array, " d"]) -> Float[Array, " d"]:
        if jnp.shape(x) != self.shift.shape:
            raise InputError(
                f"A design has shape {self.shift.shape}, not {jnp.shape(x)}. Batch with jax.vmap."
            )
        return jnp.asarray(x) - self.chart.region.origin

    def _score(self, offsets: Float[Array, " d"]) -> Float[Array, ""]:
        return self.forecast(offsets).log_probability(self.band, self.integration_points)


def posterior(
    model: Model, target: Target, space: Space | None = None, *, points: int = 256
) -> Posterior:
    """The posterior on `space`, or on the model's own. `points` sets the likelihood's accuracy."""
    require_model(model)
    return posterior_on(model, target, model.space.narrow(space), points)


def posterior_on(model: Model, target: Target, space: Space, points: int) -> Posterior:
    """The same, for a space that is already in the model's terms."""
    require_count("points", points, 1, 2**20)
    shift = space.origin - model.space.origin
    chart = Chart.of(space)
    draw(chart, 1, np.random.default_rng(0))  # An empty space is refused here.
    return Posterior(model.forecaster, *model.limits(target), chart, shift, points)


def to_free(cube: Float[np.ndarray, "n free"]) -> Float[np.ndarray, "n free"]:
    return logit(np.clip(cube, 1e-7, 1 - 1e-7))
