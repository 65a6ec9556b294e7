"""Networks that take the position along the curve as an input, for features that move.

A network with an output for each point must learn a moving peak afresh at each place. This one
learns the peak once, and the design only shifts and scales it. An encoder sees the design, and
steers a small trunk, which alone runs at every position.
"""

from dataclasses import replace
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from guidejax.errors import require_count
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Moments, Predictor, Runs
from guidejax.surrogates.ensemble import (
    LEAST_STD,
    MAX_WIDTH,
    Batch,
    Ensemble,
    Optimiser,
    Outputs,
    Sizes,
    shared_frames,
)
from guidejax.surrogates.jumps import combine, passed_log_odds, place_loss
from guidejax.surrogates.knots import find_knots
lazy from guidejax.surrogates.networks import Field
lazy from guidejax.surrogates.training import train_members

SMOOTHING = 0.05  # In the runs' standard deviations: below it, the absolute error turns square.
PAIRED_FROM = 96  # Points. From here on, two at a time cost no accuracy, and halve the work.
UNEVEN = 0.2  # A change from one step of the grid to the next that rules out a stride.
STEPS_A_ROOT_RUN, LEAST_STEPS, MAX_STEPS = 230, 1500, 24_000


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
            require_count("Each layer's width", width, 1, MAX_WIDTH)
        require_count("depth", self.depth, 0, 64)
        require_count("stride", 1 if self.stride is None else self.stride, 1, 2**10)
        require_count("points", self.points, 1, 2**14)

    def network_class(self) -> type:
        return Field

    def default_steps(self, runs: int) -> int:
        return int(np.clip(STEPS_A_ROOT_RUN * runs**0.5, LEAST_STEPS, MAX_STEPS))

    def optimiser(self) -> Optimiser:
        return "muon"

    def frames(self, runs: Runs) -> Float[np.ndarray, "2 b k"]:
        return shared_frames(runs)

    def outputs(self, weights: PyTree, batch: Batch, key: PRNGKeyArray | None) -> Outputs:
        values, place, std = _on_grid(
            self.network(weights, batch.sizes), batch.features, batch.grid
        )
        return Outputs(batch.frames[0] + batch.frames[1] * values, place, batch.frames[1] * std)

    def loss(self, weights: PyTree, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        """The loss at a few random positions of each run."""
        (runs, points), stride = batch.responses.shape, self.stride or 1
        starts = _draw_starts(key, runs, points, stride, min(self.points, points))
        raw = self.network(weights, batch.sizes)(batch.features, _positions(batch.grid)[starts])
        drawn = (starts[..., None] + jnp.arange(stride)).reshape(runs, -1)
        shift, scale = batch.frames[:, 0, drawn]
        wanted = (jnp.take_along_axis(batch.responses, drawn, axis=1) - shift) / scale
        passed = False if batch.jumps is None else drawn >= batch.jumps[:, None]
        values, std = (jnp.where(passed, x[:, -1], x[:, 0]) for x in (raw.branches, raw.std))
        loss = self.misfit(values - wanted, std, 1 / scale)
        if batch.jumps is not None:
            loss += place_loss(raw.place, batch.jumps, points)
        return loss

    def misfit(self, errors: Float[Array, "n p"], std: Any, emphasis: Array) -> Float[Array, ""]:
        """A smoothed absolute error for the values, and Laplace's likelihood for `std` alone.

        The errors come in one unit for the whole curve, so they need no emphasis.
        """
        std_losses = jnp.log(std) + abs(jax.lax.stop_gradient(errors)) / std
        return jnp.sqrt(errors**2 + SMOOTHING**2).mean() + std_losses.mean()

    def retrain(self, runs: Runs, key: PRNGKeyArray, previous: Any) -> TrainedField:
        stride = min(self.stride or _widest_stride(runs), len(runs.grid))
        settings = replace(self, stride=previous.settings.stride if previous else stride)
        weights = train_members(settings, runs, key, previous)
        grid = runs.grid.astype(np.float32)
        return TrainedField(settings.architecture(), weights, self.frames(runs), grid)


@stored_as("field")
class TrainedField(Predictor):
    """`weights` holds those of all the members, stacked."""

    settings: NeuralField = eqx.field(static=True)
    weights: PyTree
    frames: Float[Any, "2 b k"]
    grid: Float[Any, " k"]

    def __call__(self, features: Float[Array, " features"]) -> Moments:
        return self._moments(features, None)

    def mean_at(
        self, features: Float[Array, " features"], indices: Int[np.ndarray, " m"]
    ) -> Float[Array, " m"]:
        return self._moments(features, indices).mean

    def _moments(self, features: Float[Array, " features"], indices: np.ndarray | None) -> Moments:
        sizes = Sizes(len(features), len(self.grid), self.frames.shape[1])

        def member(weights: PyTree) -> Outputs:
            network = self.settings.network(weights, sizes)
            return _on_grid(network, features, jnp.asarray(self.grid), indices)

        values, place, stds = jax.vmap(member)(self.weights)
        kept = slice(None) if indices is None else indices
        log_odds = None if place is None else passed_log_odds(place, len(self.grid))[:, kept]
        shift, scale = self.frames[..., kept]
        mean, spread, jump = combine(shift + scale * values, log_odds)
        variance, _, _ = combine((scale * stds) ** 2, log_odds)
        return Moments(mean, jnp.sqrt(variance + LEAST_STD**2), spread, jump)


def _on_grid(
    network: Any,
    features: Float[Array, "*n features"],
    grid: Float[Array, " k"],
    indices: Int[np.ndarray, " m"] | None = None,
) -> Any:
    """The raw `Outputs` at these points, or at all. The last stride is moved back onto the grid."""
    indices, stride = np.arange(len(grid)) if indices is None else indices, network.stride
    own_start = np.minimum(indices - indices % stride, len(grid) - stride)
    starts, which = np.unique(own_start, return_inverse=True)
    raw = network(features, _positions(grid)[starts])
    kept = which * stride + indices - own_start
    if len(kept) == raw.branches.shape[-1]:
        return raw
    return Outputs(raw.branches[..., kept], raw.place, raw.std[..., kept])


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
    """For each run, a random start in each of `count` equal stretches of the curve.

    They are drawn from a little beyond both ends and then clipped, so that no end is neglected.
    """
    shares = (jnp.arange(count) + jax.random.uniform(key, (runs, count))) / count
    return jnp.clip((shares * (points + stride - 1)).astype(int) - stride + 1, 0, points - stride)
