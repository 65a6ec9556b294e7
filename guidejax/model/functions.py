"""A user's own JAX function as the model of each response."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import eval_shape
from jax.errors import JAXIndexError, JAXTypeError
from jax.scipy.linalg import block_diag
from jax.tree_util import Partial, all_leaves
from jaxtyping import Array, Float

from guidejax.errors import InputError
from guidejax.model.bands import practice_bands
from guidejax.model.forecast import Scoring
from guidejax.model.forecasters import FromFunction
from guidejax.model.pivots import choose_pivots
from guidejax.model.response import Prediction, ResponseModel, score_each
from guidejax.problem.responses import Layout, lay_out
from guidejax.problem.space import Space

TRIAL_DESIGNS = 32  # The function is tried at so many.
MAX_PIVOTS = 512
ALL_PIVOTS_UP_TO = 32  # Points.
PIVOT_TOLERANCE = 0.006  # The change of a probability that fewer pivots may make.
PIVOT_BANDS = 64
USUAL_ERROR = 1.5  # In standard deviations: about what a run's worst point misses by.
MAX_DRAWN_RANK = 64  # When curves are drawn, what lies beyond this rank counts as independent.
TRACE_OF_NOISE = 1e-4  # Of a point's spread among designs.


class SideBySide(eqx.Module):
    """A function of named responses, as one that gives a single vector and its covariance."""

    function: Callable[[Array], Any]
    names: tuple[str, ...] = eqx.field(static=True)

    def __call__(self, vector: Float[Array, " d"]) -> tuple[Array, Array]:
        means, covariance = _means_and_covariance(self.function(vector))
        if isinstance(covariance, Mapping):
            covariance = block_diag(*(jnp.atleast_2d(covariance[name]) for name in self.names))
        return jnp.concatenate([jnp.atleast_1d(means[name]) for name in self.names]), covariance


def function_responses(
    fn: Callable[[Array], Any], space: Space, grid: Any
) -> tuple[Layout, tuple[ResponseModel, ...], Float[np.ndarray, "r m r m"]]:
    """The function's layout, a model of each response, and the coupling of their errors."""
    if not isinstance(space, Space):
        raise InputError(f"space must be a Space, not {type(space).__name__}.")
    offsets = space.offsets(space.sample(TRIAL_DESIGNS))
    layout = _layout(fn, jnp.asarray(offsets[0] + space.origin), grid)
    # As a pytree, so that a posterior can be an argument of `jit`.
    function: Any = Partial(fn) if all_leaves([fn]) else fn
    function = SideBySide(function, layout.names) if layout.named else function
    rank, blank = min(layout.size, MAX_DRAWN_RANK), np.zeros(layout.size)
    models, noises = [], []
    for response, part in zip(layout, layout.slices.values(), strict=True):
        k = len(response.places)
        forecaster = FromFunction(
            function, space.origin, blank, Scoring(k), (part.start, part.stop), rank
        )
        models.append(ResponseModel(response, forecaster, np.zeros(k), np.ones(k)))
        mean, std, _ = _sound_predictions(models[-1], offsets)
        # Where a curve is said to be exact, a trace of noise gives the search a slope to follow.
        noises.append(np.where(std.any(0), 0, TRACE_OF_NOISE * mean.std(0)) ** 2)
    finished = tuple(_with_pivots(model, np.concatenate(noises), offsets) for model in models)
    # Each response draws from its own columns of one factor, with the same random numbers.
    count = len(models)
    return layout, finished, np.tile(np.eye(rank)[None, :, None], (count, 1, count, 1))


def _means_and_covariance(outputs: Any) -> tuple[Any, Any]:
    """A mapping of pairs becomes a pair of mappings."""
    if not isinstance(outputs, Mapping):
        return outputs
    means, covariances = ({name: pair[i] for name, pair in outputs.items()} for i in range(2))
    return means, covariances


def _layout(fn: Callable[[Array], Any], vector: Float[Array, " d"], grid: Any) -> Layout:
    """The function's responses, found by tracing it at one design."""
    names: list[str] = []

    def traced(x: Array) -> Any:
        outputs = fn(x)
        pairs = outputs.values() if isinstance(outputs, Mapping) else [outputs]
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise InputError("The function must return a mean and a covariance, not one value.")
        means, covariance = _means_and_covariance(outputs)
        names.extend(means if isinstance(means, Mapping) else ())  # JAX would sort them.
        return means, covariance

    try:
        means, covariance = eval_shape(traced, vector)
    except (JAXTypeError, JAXIndexError) as error:
        raise InputError(
            "JAX cannot trace the function. Write it with jax.numpy, and with no `if` on the "
            f"parameters ({type(error).__name__})."
        ) from error
    blank: Any = {name: np.zeros((1, *np.shape(means[name]))) for name in names}
    layout, _ = lay_out(blank or np.zeros((1, max(np.size(grid), 1))), grid, None)
    if any(response.reordered for response in layout):
        raise InputError("The model's grid must rise. Reverse it and the function's curves.")
    _check_shapes(layout, means, covariance)
    return layout


def _check_shapes(layout: Layout, means: Any, covariance: Any) -> None:
    k = layout.size
    if not layout.named and (shapes := [np.shape(means), np.shape(covariance)]) != [(k,), (k, k)]:
        raise InputError(
            f"The function must return a mean of shape {(k,)} and a covariance of shape "
            f"{(k, k)} to match the grid, not {shapes}."
        )
    if not isinstance(covariance, Mapping):
        if np.shape(covariance) != (k, k):
            raise InputError(
                f"The covariance of {', '.join(layout.names)}, side by side, must have shape "
                f"{(k, k)}, not {np.shape(covariance)}."
            )
        return
    for response in layout:
        wanted, given = (len(response.places),) * 2, covariance.get(response.name)
        if given is None or (np.shape(given) or (1, 1)) != wanted:
            raise InputError(f"The covariance of {response.name!r} must have shape {wanted}.")


def _sound_predictions(
    model: ResponseModel, offsets: Float[np.ndarray, "n d"]
) -> tuple[Float[np.ndarray, "m k"], Float[np.ndarray, "m k"], Float[np.ndarray, "m d"]]:
    """The means and the standard deviations where they are finite, and those designs."""
    prediction = Prediction(model, offsets)
    mean, std = (each.reshape(len(offsets), -1) for each in (prediction.mean, prediction.std))
    if not (sound := np.isfinite(mean + std).all(1)).any():
        raise InputError("The function gives NaN, or a negative variance, all over the space.")
    return mean[sound], std[sound], offsets[sound]


def _with_pivots(
    model: ResponseModel, noise: Float[np.ndarray, " size"], offsets: Float[np.ndarray, "n d"]
) -> ResponseModel:
    """The model with the fewest pivots that change no probability of some practice bands."""
    k = len(model.scale)

    def using(pivots: int) -> Any:
        forecaster: Any = model.forecaster
        return replace(forecaster, noise=noise, scoring=Scoring(pivots))

    if k <= ALL_PIVOTS_UP_TO:
        return replace(model, forecaster=using(k))
    mean, std, offsets = _sound_predictions(model, offsets)
    rows, band = practice_bands(
        mean, USUAL_ERROR * std, model.scale, PIVOT_BANDS, np.random.default_rng(0)
    )
    most = min(k, MAX_PIVOTS)

    def probabilities(pivots: int) -> np.ndarray:
        return score_each(using(most), offsets[rows], band, np.int32(pivots))

    return replace(model, forecaster=using(choose_pivots(probabilities, most, PIVOT_TOLERANCE)))
