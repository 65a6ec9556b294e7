"""A model: design → the distribution of its curve, in the user's units."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import eval_shape
from jax.errors import JAXIndexError, JAXTypeError
from jax.tree_util import Partial, all_leaves
from jaxtyping import Array, Float

from guidejax.errors import InputError
from guidejax.model.bands import practice_bands
from guidejax.model.forecast import Scoring
from guidejax.model.forecasters import Forecaster, Stated
from guidejax.model.pivots import choose_pivots
from guidejax.model.scaling import compress, expand, slope
from guidejax.model.validation import Validation
from guidejax.problem.arrays import as_grid
from guidejax.problem.band import Band, Between, Limits
from guidejax.problem.dataset import Dataset
from guidejax.problem.space import Space
from guidejax.problem.target import Target, require_target
from guidejax.runtime.batching import batch_map
from guidejax.storage.files import FilePath

MAX_PIVOTS = 512
SPARE_PLACES = 4  # Room for limits between points, so that most targets share compiled code.
POINTS = 1024  # For reported probabilities. Samplers use fewer, and other, points.


@dataclass(frozen=True, eq=False)
class Model:
    """What `fit` returns.

    Attributes:
        space: Where the model's designs lie.
        grid: Where its curves' points lie.
        forecaster: The pytree that predicts. Its curves are `(curve - centre) / scale`, after
            `asinh(curve / knee)` if there is a `knee`.
        validation: Its held-out figures.
        runs: The runs that it learned from, or a million values of them, for reports.
        reordered: Whether the runs' grid had to be sorted.
    """

    space: Space
    grid: Float[np.ndarray, " k"]
    forecaster: Forecaster = field(repr=False)
    centre: Float[np.ndarray, " k"] = field(repr=False)
    scale: Float[np.ndarray, " k"] = field(repr=False)
    validation: Validation | None = None
    runs: Dataset | None = None
    reordered: bool = False
    knee: float | None = field(default=None, repr=False)

    @classmethod
    def from_function(
        cls, fn: Callable[[Array], tuple[Any, Any]], space: Space, grid: Any
    ) -> "Model":
        """Wrap a JAX function from a vector of parameters to a curve's mean and covariance.

        A label arrives as its index. The covariance is taken at its word, without calibration.
        """
        if not isinstance(space, Space):
            raise InputError(f"space must be a Space, not {type(space).__name__}.")
        grid, order = as_grid(grid, max(np.size(grid), 1), "the model")
        k = len(grid)
        if (order != np.arange(k)).any():
            raise InputError("The model's grid must rise. Reverse it and the function's curves.")
        offsets = space.vectors(space.sample(32)) - space.origin
        try:
            outputs = eval_shape(lambda x: fn(x), jnp.asarray(offsets[0] + space.origin))
        except (JAXTypeError, JAXIndexError) as error:
            raise InputError(
                "JAX cannot trace the function. Write it with jax.numpy, and with no `if` on the "
                f"parameters ({type(error).__name__})."
            ) from error
        shapes = [np.shape(x) for x in outputs] if isinstance(outputs, tuple | list) else None
        if shapes != [(k,), (k, k)]:
            raise InputError(
                f"The function must return a mean of shape {(k,)} and a covariance of shape "
                f"{(k, k)} to match the grid, not {shapes or 'one value'}."
            )

        # As a pytree, so that a posterior can be an argument of `jit`.
        function, noise = Partial(fn) if all_leaves([fn]) else fn, np.zeros(k)

        def using(pivots: int) -> Model:
            return cls(
                space,
                grid,
                Stated(function, space.origin, noise, Scoring(pivots)),
                np.zeros(k),
                np.ones(k),
            )

        prediction = Prediction(using(k), offsets)
        sound = np.isfinite(prediction.mean + prediction.std).all(1)
        if not sound.any():
            raise InputError("The function gives NaN, or a negative variance, all over the space.")
        mean, std, rng = prediction.mean[sound], prediction.std[sound], np.random.default_rng(0)
        # Where a curve is said to be exact, a trace of noise gives the search a slope to follow.
        noise = np.where(std.any(0), 0, 1e-4 * mean.std(0)) ** 2
        rows, band = practice_bands(mean, 1.5 * std, np.ones(k), 64, rng)
        most = min(k, MAX_PIVOTS)

        def probabilities(pivots: int) -> np.ndarray:
            return score_each(using(most).forecaster, offsets[sound][rows], band, np.int32(pivots))

        return using(k if k <= 32 else choose_pivots(probabilities, most, 0.006))

    def predict(self, designs: Any) -> "Prediction":
        """The curves of a DataFrame of designs, matched by name, or of an `(n, d)` array."""
        return Prediction(self, self.offsets(designs))

    def offsets(self, designs: Any) -> Float[np.ndarray, "n d"]:
        return self.space.vectors(designs) - self.space.origin

    def limits(self, target: Target) -> Limits:
        """What the target asks on the model's grid, standardised."""
        limits = require_target(target, self.reordered).limits(self.grid)
        count = len(limits.between.left)
        room = min(SPARE_PLACES, len(self.grid) - 1)
        band, between = limits.padded(room if count <= room else 1 << (count - 1).bit_length())
        # A line between two points is linear in their standardised values too, with other weights.
        # On a logarithmic scale that holds to first order about the runs' mean curve.
        typical = expand(self.centre, self.knee)
        units = self.scale * slope(typical, self.knee)
        typical, extended = between.extend(typical), between.extend(units)
        share = between.share * units[between.left + 1] / extended[len(units) :]
        centre = np.append(self.centre, compress(typical[len(units) :], self.knee))
        scale = extended / slope(typical, self.knee)
        edges = ((compress(edge, self.knee) - centre) / scale for edge in band)
        return Limits(Band(*edges), Between(between.left, share))

    def standardise(self, curves: Float[np.ndarray, "*n k"]) -> Float[np.ndarray, "*n k"]:
        return (compress(curves, self.knee) - self.centre) / self.scale

    def probability(
        self, limits: Limits, offsets: Float[np.ndarray, "n d"]
    ) -> Float[np.ndarray, " n"]:
        log_p = batch_map(_score, offsets, limits, self.forecaster, chunk=8, label="Scoring")
        return np.exp(log_p.astype(float))

    def survival(self, offsets: Float[np.ndarray, "n d"]) -> Float[np.ndarray, " n"]:
        """Each design's chance of a run that gives a curve."""
        if getattr(self.forecaster, "survival", None) is None:
            return np.ones(len(offsets))
        return np.exp(batch_map(_log_survival, offsets, self.forecaster, chunk=64).astype(float))

    def save(self, path: FilePath) -> None:
        """Write one `.gjx` file, atomically."""
        from guidejax.model.saving import save

        save(self, path)


class Prediction:
    """Predicted curves: `mean` and `std` are `(n, k)`, and `covariance` is `(n, k, k)`.

    For curves that were learnt on a logarithmic scale, `mean` is the median, and the errors are
    those of the scale's tangent there.
    """

    def __init__(self, model: Model, offsets: Float[np.ndarray, "n d"]):
        self._model, self._offsets = model, offsets
        mean, std = batch_map(_mean_and_std, offsets, model.forecaster, chunk=64)
        self.mean: Float[np.ndarray, "n k"] = expand(model.centre + model.scale * mean, model.knee)
        self._units = model.scale * slope(self.mean, model.knee)
        self.std: Float[np.ndarray, "n k"] = self._units * std

    @cached_property
    def covariance(self) -> Float[np.ndarray, "n k k"]:
        model = self._model
        standard = batch_map(_covariance, self._offsets, model.forecaster, chunk=8)
        return standard * self._units[:, None] * self._units[..., None]


def score_each(
    forecaster: Forecaster, offsets: Float[np.ndarray, "n d"], bands: Band, joined: Any = None
) -> Float[np.ndarray, " n"]:
    """Each design's probability of meeting a band of its own."""
    return np.exp(batch_map(_score_own, (offsets, bands), forecaster, joined, chunk=8))


def _mean_and_std(offsets: Array, forecaster: Forecaster) -> tuple[Array, Array]:
    forecast = forecaster(offsets)
    return forecast.mean, jnp.sqrt(forecast.total_variance())


def _covariance(offsets: Array, forecaster: Forecaster) -> Array:
    return forecaster(offsets).total_covariance()


def _log_survival(offsets: Array, forecaster: Forecaster) -> Array:
    return forecaster(offsets).log_survival


def _score(offsets: Array, limits: Limits, forecaster: Forecaster) -> Array:
    return forecaster(offsets).extended(limits.between).log_probability(limits.band, POINTS)


def _score_own(item: tuple[Array, Band], forecaster: Forecaster, joined: Any) -> Array:
    return forecaster(item[0]).log_probability(item[1], POINTS, joined)
