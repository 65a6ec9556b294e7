"""Networks that take the position along the curve as an input, for features that move.

A network with an output for each point must learn a moving peak afresh at each place. This one
learns the peak once, and the design only shifts and scales it.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from guidejax.errors import require_count
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Moments, Predictor, Runs
from guidejax.surrogates.ensemble import Batch, Ensemble, Outputs, muon, shared_frames
from guidejax.surrogates.jumps import PLACE_OUTPUTS, combine, passed_log_odds, place_loss
from guidejax.surrogates.knots import find_knots

INPUT_SCALE = 0.25  # Small inputs start the encoder out nearly linear, which generalises better.
FREQUENCY = 2.0  # The spread of the first layer's rates along the curve, which spans -1 to 1.
SMOOTHING = 0.05  # In the runs' standard deviations: below it, the absolute error turns square.
LEAST_STD = 1e-3
PAIRED_FROM = 96  # Points. From here on, two at a time cost no accuracy, and halve the work.
UNEVEN = 0.2  # A change from one step of the grid to the next that rules out a stride.


def resonance(x: Array) -> Array:
    """The real and the imaginary part of a pole: a peak and a swing, with long tails.

    It measured better than SiLU and sine, and needs no transcendental function.
    """
    return (2 * x + 1) / (1 + x * x)


class Network(nnx.Module):
    """An encoder of the design steers a small trunk, which alone runs at every position."""

    def __init__(self, settings: "NeuralField", features: int, branches: int, rngs: nnx.Rngs):
        def layer(inputs: int, outputs: int, gain: float, bias: float) -> nnx.Linear:
            kernel_init = nnx.initializers.normal(gain / inputs**0.5)
            bias_init = nnx.initializers.normal(bias)
            return nnx.Linear(
                inputs, outputs, kernel_init=kernel_init, bias_init=bias_init, rngs=rngs
            )

        width, sizes = settings.width, (features, *settings.encoder)
        self.branches, self.stride = branches, settings.stride or 1
        self.encoder = nnx.List([layer(*size, 1, 0.3) for size in pairwise(sizes)])
        # A shift for each of the trunk's layers, a gain on its last, and a level for each branch.
        steering = (settings.depth + 2) * width + branches + (branches - 1) * PLACE_OUTPUTS
        self.steer = layer(sizes[-1], steering, 0.3, 0)
        self.phases = nnx.Param(jax.random.normal(rngs.params(), (width,)))
        self.rates = nnx.Param(jax.random.normal(rngs.params(), (2 * width,)))
        self.trunk = nnx.List([layer(width, width, 1, 0.3) for _ in range(settings.depth)])
        self.head = nnx.Param(jnp.zeros(width * branches * (self.stride + 1)))
        self.log_std = nnx.Param(jnp.zeros(branches))

    def __call__(
        self, x: Float[Array, "*n features"], positions: Float[Array, "*#n p 2"]
    ) -> tuple[Float[Array, "*n b m"], Float[Array, "*n b m"], Float[Array, "*n 6"] | None]:
        """Each branch's values and their errors at `stride` points from each position on.

        Last comes the place of any jump.
        """
        x = INPUT_SCALE * x
        for layer in self.encoder:
            x = nnx.silu(layer(x))
        width, branches = self.phases.size, self.branches
        cuts = np.cumsum([width] * (len(self.trunk) + 2) + [branches])
        first, *shifts, gain, level, place = jnp.split(self.steer(x)[..., None, :], cuts, axis=-1)
        rates = FREQUENCY * self.rates[...].reshape(2, width)
        along = positions[..., :1] * rates[0] + positions[..., 1:] * rates[1]
        state = resonance(self.phases[...] + first + along)
        for layer, shift in zip(self.trunk, shifts, strict=True):
            state = resonance(layer(state) + shift)
        by_error, by_value = jnp.split(self.head[...].reshape(width, -1), [branches], axis=1)
        values = ((state * (1 + gain)) @ by_value).reshape(*state.shape[:-2], -1, branches) + level
        # The error is read off the same state, but must not pull it away from the values.
        log_std = jax.lax.stop_gradient(state) @ by_error + self.log_std[...]
        std = LEAST_STD + jnp.exp(jnp.minimum(log_std, 3) - 2)
        return (
            values.mT,
            std.mT.repeat(self.stride, axis=-1),
            place[..., 0, :] if branches > 1 else None,
        )

    def on_grid(
        self,
        x: Float[Array, "*n features"],
        grid: Float[Array, " k"],
        points: Int[np.ndarray, " m"] | None = None,
    ) -> tuple[Float[Array, "*n b m"], Float[Array, "*n b m"], Float[Array, "*n 6"] | None]:
        """The same at these points, or at all. The last stride is moved back to end on the grid."""
        points = np.arange(len(grid)) if points is None else points
        own = np.minimum(points - points % self.stride, len(grid) - self.stride)
        starts, which = np.unique(own, return_inverse=True)
        values, std, place = self(x, _positions(grid)[starts])
        kept = which * self.stride + points - own
        if len(kept) < values.shape[-1]:
            values, std = values[..., kept], std[..., kept]
        return values, std, place


@stored_as("field settings")
class NeuralField(Ensemble):
    """An ensemble of networks from a design and a position to the curve's value there.

    Args:
        encoder: The layers that see only the design. They cost little.
        width, depth: The trunk, which runs once for each point.
        stride: How many neighbouring points the trunk gives at a time. By default that is as many
            as the curves' detail allows.
        points: How many of a run's positions a training step draws, so that its cost does not grow
            with the curve.
        weight_decay: Keep it low for exact curves, and raise it for noise or for few runs.
    """

    stops_early: ClassVar[bool] = False

    members: int = 3
    steps: int | None = None
    batch_size: int = 32
    learning_rate: float = 0.015
    weight_decay: float = 0.03
    encoder: tuple[int, ...] = (64, 64)
    width: int = 32
    depth: int = 2
    stride: int | None = None
    points: int = 16

    def __post_init__(self) -> None:
        self.encoder = tuple(self.encoder)
        for width in (*(self.encoder or [None]), self.width):
            require_count("Each layer's width", width, 1, 2**14)
        require_count("depth", self.depth, 0, 64)
        require_count("stride", 1 if self.stride is None else self.stride, 1, 2**10)
        require_count("points", self.points, 1, 2**14)

    def network(self, features: int, points: int, branches: int, rngs: nnx.Rngs) -> Network:
        return Network(self, features, branches, rngs)

    def default_steps(self, runs: int) -> int:
        return int(np.clip(230 * runs**0.5, 1500, 24_000))

    def optimiser(self, steps: Array, decay: Array) -> optax.GradientTransformation:
        return muon(self.learning_rate, steps, decay)

    def frames(self, runs: Runs) -> Float[np.ndarray, "2 b k"]:
        return shared_frames(runs)

    def outputs(self, network: Network, batch: Batch, key: PRNGKeyArray | None) -> Outputs:
        values, std, place = network.on_grid(batch.features, batch.grid)
        return Outputs(batch.frames[0] + batch.frames[1] * values, place, batch.frames[1] * std)

    def loss(self, network: Network, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        count, points = batch.responses.shape
        starts = _draw_starts(key, count, points, network.stride, min(self.points, points))
        values, std, place = network(batch.features, _positions(batch.grid)[starts])
        drawn = (starts[..., None] + jnp.arange(network.stride)).reshape(count, -1)
        shift, scale = batch.frames[:, 0, drawn]
        wanted = (jnp.take_along_axis(batch.responses, drawn, axis=1) - shift) / scale
        passed = False if batch.jumps is None else drawn >= batch.jumps[:, None]
        values, std = (jnp.where(passed, each[:, -1], each[:, 0]) for each in (values, std))
        loss = self.misfit(values - wanted, std, 1 / scale)
        if place is not None and batch.jumps is not None:
            loss += place_loss(place, batch.jumps, points)
        return loss

    def misfit(self, errors: Float[Array, "n p"], std: Any, emphasis: Array) -> Float[Array, ""]:
        """The errors come in one unit for the whole curve, so they need no emphasis."""
        surprise = jnp.log(std) + abs(jax.lax.stop_gradient(errors)) / std
        return jnp.sqrt(errors**2 + SMOOTHING**2).mean() + surprise.mean()

    def retrain(self, runs: Runs, key: PRNGKeyArray, previous: Any) -> "TrainedField":
        stride = min(self.stride or _widest_stride(runs), len(runs.grid))
        settings = replace(self, stride=previous.settings.stride if previous else stride)
        weights = settings.train_members(runs, key, previous)
        grid = runs.grid.astype(np.float32)
        return TrainedField(settings.architecture(), weights, self.frames(runs), grid)


def _widest_stride(runs: Runs) -> int:
    steps = np.diff(runs.grid)
    if len(runs.grid) < PAIRED_FROM or (abs(np.diff(steps)) > UNEVEN * steps[1:]).any():
        return 1
    return max(2, len(runs.grid) // len(find_knots(runs)))


def _positions(grid: Float[Array, " k"]) -> Float[Array, "k 2"]:
    """Each point's x and its index, from -1 to 1. On an uneven grid the network picks its mix."""
    share = (grid - grid[0]) / jnp.maximum(grid[-1] - grid[0], 1e-6)
    return 2 * jnp.stack([share, jnp.linspace(0, 1, len(grid), dtype=grid.dtype)], axis=1) - 1


def _draw_starts(
    key: PRNGKeyArray, runs: int, points: int, stride: int, count: int
) -> Int[Array, "runs count"]:
    """For each run, a start in each of `count` equal stretches, that neglects neither end."""
    shares = (jnp.arange(count) + jax.random.uniform(key, (runs, count))) / count
    return jnp.clip((shares * (points + stride - 1)).astype(int) - stride + 1, 0, points - stride)


@stored_as("field")
class TrainedField(Predictor):
    settings: NeuralField = eqx.field(static=True)
    weights: PyTree
    frames: Float[Any, "2 b k"]
    grid: Float[Any, " k"]

    def __call__(self, features: Float[Array, " features"]) -> Moments:
        return self._moments(features, None)

    def mean_at(
        self, features: Float[Array, " features"], points: Int[np.ndarray, " m"]
    ) -> Float[Array, " m"]:
        return self._moments(features, points).mean

    def _moments(self, features: Float[Array, " features"], points: np.ndarray | None) -> Moments:
        _, branches, size = self.frames.shape
        kept = slice(None) if points is None else points

        def member(weights: PyTree) -> tuple[Array, Array, Array | None]:
            network = self.settings.assemble(weights, len(features), size, branches)
            return network.on_grid(features, jnp.asarray(self.grid), points)

        values, stds, place = jax.vmap(member)(self.weights)
        log_odds = None if place is None else passed_log_odds(place, size)[:, kept]
        shift, scale = self.frames[..., kept]
        mean, spread, jump = combine(shift + scale * values, log_odds)
        variance, _, _ = combine((scale * stds) ** 2, log_odds)
        return Moments(mean, jnp.sqrt(variance + LEAST_STD**2), spread, jump)
