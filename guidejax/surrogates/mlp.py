"""A deep ensemble of multilayer perceptrons. Each has a mean and an error for every point."""

from collections.abc import Callable
from typing import Any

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
)
from guidejax.surrogates.jumps import combine, passed_log_odds
from guidejax.surrogates.knots import find_knots, spline
lazy from guidejax.surrogates.networks import Perceptron
lazy from guidejax.surrogates.training import train_members

STEPS_A_RUN, LEAST_STEPS, MAX_STEPS = 10, 1200, 30_000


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
            require_count("Each of widths", width, 1, MAX_WIDTH)

    def network_class(self) -> type:
        return Perceptron

    def default_steps(self, runs: int) -> int:
        return int(np.clip(STEPS_A_RUN * runs, LEAST_STEPS, MAX_STEPS))

    def optimiser(self) -> Optimiser:
        return "adamw"

    def outputs(self, weights: PyTree, batch: Batch, key: PRNGKeyArray | None) -> Outputs:
        return self.network(weights, batch.sizes)(batch.features, batch.frames)

    def misfit(self, errors: Float[Array, "n k"], std: Any, emphasis: Array) -> Float[Array, ""]:
        """A smoothed Laplace likelihood, log σ + √(1 + e²/σ²), with each point weighed by its σ.

        Without those weights (β-NLL), a network gives up on hard points by calling them noise.
        """
        losses = jnp.log(std) + jnp.sqrt(1 + (errors / std) ** 2)
        weights = jax.lax.stop_gradient(std * emphasis)
        return (weights * losses).mean() / weights.mean()

    def retrain(self, runs: Runs, key: PRNGKeyArray, previous: Any) -> TrainedMLP:
        knots, frames = find_knots(runs), self.frames(runs)
        if len(knots) == len(runs.grid):
            return TrainedMLP(self, frames, train_members(self, runs, key, previous))
        # A long, smooth curve is learnt at its knots alone.
        start = None
        if previous is not None and previous.frames.shape == frames.shape:
            weights = _with_head(previous.weights, lambda *parts: [p[..., knots] for p in parts])
            start = TrainedMLP(self, frames[..., knots], weights)
        weights = train_members(self, runs.at(knots), key, start)
        return TrainedMLP(self, frames, _with_spline(weights, knots, runs.scale))


@stored_as("mlp")
class TrainedMLP(Predictor):
    """`weights` holds those of all the members, stacked."""

    settings: MLP = eqx.field(static=True)
    frames: Float[Any, "2 b k"]
    weights: PyTree

    def __call__(self, features: Float[Array, " features"]) -> Moments:
        _, branches, points = self.frames.shape
        sizes = Sizes(len(features), points, branches)

        def member(weights: PyTree) -> Any:
            return self.settings.network(weights, sizes)(features, self.frames)

        members = jax.vmap(member)(self.weights)
        log_odds = None if members.place is None else passed_log_odds(members.place, points)
        mean, spread, jump = combine(members.branches, log_odds)
        variance, _, _ = combine(jnp.square(members.std), log_odds)
        return Moments(mean, jnp.sqrt(variance + LEAST_STD**2), spread, jump)


def _with_spline(
    weights: PyTree, knots: Int[np.ndarray, " m"], scale: Float[np.ndarray, " k"]
) -> PyTree:
    """The weights for every point. A spline is linear in its knots, so it joins the last layer."""

    def widen(mean: np.ndarray, raw_std: np.ndarray) -> list[np.ndarray]:
        return [spline(mean * scale[knots], knots) / scale, spline(raw_std, knots)]

    return _with_head(weights, widen)


def _with_head(weights: PyTree, change: Callable[..., list[np.ndarray]]) -> PyTree:
    """Change the last layer's columns for the mean and for the error. The curves must not jump."""

    def changed(leaf: np.ndarray) -> np.ndarray:
        return np.concatenate(change(*np.split(leaf, 2, axis=-1)), axis=-1).astype(leaf.dtype)

    return weights | {"head": jax.tree.map(changed, weights["head"])}
