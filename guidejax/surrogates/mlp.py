"""A deep ensemble of multilayer perceptrons with variance heads."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from guidejax.errors import require_count
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Moments, Predictor, Runs
from guidejax.surrogates.ensemble import Batch, Ensemble, Outputs
from guidejax.surrogates.jumps import PLACE_OUTPUTS, combine, passed_log_odds
from guidejax.surrogates.knots import between, find_knots

LEAST_STD = 1e-3


class Network(nnx.Module):
    def __init__(self, widths: tuple[int, ...], points: int, branches: int, rngs: nnx.Rngs):
        self.shape = branches, points
        sizes = pairwise(widths)
        self.hidden = nnx.List([nnx.Linear(*size, rngs=rngs) for size in sizes])
        outputs = 2 * branches * points + (branches - 1) * PLACE_OUTPUTS
        self.head = nnx.Linear(widths[-1], outputs, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, x: Float[Array, "*n features"], frames: Array) -> Outputs:
        for layer in self.hidden:
            x = nnx.silu(layer(x))
        size, shape = self.shape[0] * self.shape[1], (*x.shape[:-1], *self.shape)
        mean, width, place = jnp.split(self.head(x), [size, 2 * size], axis=-1)
        std = LEAST_STD + jnp.exp(jnp.minimum(width, 0)) + jnp.where(width > 0, width, 0)
        mean, std = frames[0] + frames[1] * mean.reshape(shape), frames[1] * std.reshape(shape)
        return Outputs(mean, place if place.size else None, std)


@stored_as("mlp settings")
class MLP(Ensemble):
    """A deep ensemble with variance heads.

    Args:
        widths: The hidden layers.
        members: Independently trained networks.
        steps: The most that a member trains for. By default it grows with the data.
    """

    members: int = 6
    steps: int | None = None
    batch_size: int = 64
    learning_rate: float = 6e-3
    weight_decay: float = 0.02
    widths: tuple[int, ...] = (128, 128, 128)

    def __post_init__(self) -> None:
        self.widths = tuple(self.widths)
        for width in self.widths or [None]:
            require_count("Each of widths", width, 1, 2**14)

    def network(self, features: int, points: int, branches: int, rngs: nnx.Rngs) -> Network:
        return Network((features, *self.widths), points, branches, rngs)

    def default_steps(self, runs: int) -> int:
        return int(np.clip(10 * runs, 1200, 30_000))

    def outputs(self, network: Network, batch: Batch, key: PRNGKeyArray | None) -> Outputs:
        return network(batch.features, batch.frames)

    def misfit(self, errors: Float[Array, "n k"], std: Any, emphasis: Array) -> Float[Array, ""]:
        surprise = jnp.log(std) + jnp.sqrt(1 + (errors / std) ** 2)
        # β-NLL: the plain likelihood gives up on hard points by calling them noise.
        weights = jax.lax.stop_gradient(std * emphasis)
        return (weights * surprise).mean() / weights.mean()

    def retrain(self, runs: Runs, key: PRNGKeyArray, previous: Any) -> "TrainedMLP":
        knots, frames = find_knots(runs), self.frames(runs)
        if len(knots) == len(runs.grid):
            return TrainedMLP(self, frames, self.train_members(runs, key, previous))

        # The spline is linear in its knots' values, so it becomes part of the head.
        def widen(mean: np.ndarray, width: np.ndarray) -> list[np.ndarray]:
            return [between(mean * runs.scale[knots], knots) / runs.scale, between(width, knots)]

        names = "responses", "grid", "centre", "scale"
        few = runs._replace(**{name: getattr(runs, name)[..., knots] for name in names})
        start = None
        if previous is not None and previous.frames.shape == frames.shape:
            weights = _with_head(previous.weights, lambda *parts: [p[..., knots] for p in parts])
            start = TrainedMLP(self, frames[..., knots], weights)
        return TrainedMLP(self, frames, _with_head(self.train_members(few, key, start), widen))


def _with_head(weights: PyTree, change: Callable[..., list[np.ndarray]]) -> PyTree:
    """Change the outputs for the mean and for the width, of curves that do not jump."""

    def changed(leaf: np.ndarray) -> np.ndarray:
        return np.concatenate(change(*np.split(leaf, 2, axis=-1)), axis=-1).astype(leaf.dtype)

    return weights | {"head": jax.tree.map(changed, weights["head"])}


@stored_as("mlp")
class TrainedMLP(Predictor):
    settings: MLP = eqx.field(static=True)
    frames: Float[Any, "2 b k"]
    weights: PyTree

    def __call__(self, features: Float[Array, " features"]) -> Moments:
        _, count, points = self.frames.shape

        def member(weights: PyTree) -> Outputs:
            network = self.settings.assemble(weights, len(features), points, count)
            return network(features, self.frames)

        branches, place, stds = jax.vmap(member)(self.weights)
        log_odds = None if place is None else passed_log_odds(place, points)
        mean, spread, jump = combine(branches, log_odds)
        variance, _, _ = combine(jnp.square(stds), log_odds)  # type: ignore[arg-type]
        return Moments(mean, jnp.sqrt(variance + LEAST_STD**2), spread, jump)
