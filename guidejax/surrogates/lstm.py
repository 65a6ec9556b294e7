"""The paper's LSTM with Monte Carlo dropout (Sec. 4.3), and a tuned ensemble of small ones."""

import math
from itertools import pairwise
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from guidejax.errors import InputError, require_count
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Moments, Predictor, Runs
from guidejax.surrogates.correlation import fit_gamma, kernel_samples
from guidejax.surrogates.ensemble import (
    INPUT_SCALE,
    MAX_WIDTH,
    Batch,
    Ensemble,
    Optimiser,
    Outputs,
    Sizes,
    shared_frames,
)
from guidejax.surrogates.jumps import PLACE_OUTPUTS, combine, passed_log_odds
from guidejax.surrogates.training import train_members

PAPER = {
    "encoder": (),
    "units": (256, 128),
    "dense": (256, 256),
    "length": None,
    "gain": False,
    "positive": True,
    "members": 1,
    "dropout": 0.2,
    "masks": 30,
    "covariance": "kernel",
    "batch_size": 64,
    "learning_rate": 1e-3,
    "weight_decay": 0.0,
    "tuned": False,
}
PAPER_EPOCHS = 300  # The paper gives no length of training.
STEPS_A_ROOT_RUN, LEAST_STEPS, MAX_STEPS = 170, 1200, 24_000
SMOOTHING = 0.02  # In the runs' standard deviations: below it, the absolute error turns square.
CURVE_WEIGHT = 10  # Of the curve's loss, beside that of a jump's place.


class Network(nnx.Module):
    """An optional dense encoder, stacked LSTMs, then linear layers that are each dropped out."""

    def __init__(self, settings: LSTM, sizes: Sizes, rngs: nnx.Rngs):
        features, points, branches = sizes
        self.stride = math.ceil(points / (settings.length or points))
        widths = (features, *settings.encoder)
        self.encoder = _stack(nnx.Linear, widths, rngs)
        self.cells = _stack(nnx.OptimizedLSTMCell, (widths[-1] + 1, *settings.units), rngs)
        self.dense = _stack(nnx.Linear, (settings.units[-1], *settings.dense), rngs)
        self.output = nnx.Linear(settings.dense[-1], branches * self.stride, rngs=rngs)
        self.place = nnx.Linear(widths[-1], PLACE_OUTPUTS, rngs=rngs) if branches > 1 else None
        for layer in self.encoder[:1]:
            layer.kernel[...] = INPUT_SCALE * layer.kernel[...]
        zeros, size = nnx.initializers.zeros, (widths[-1], settings.units[-1])
        self.gain = nnx.Linear(*size, kernel_init=zeros, rngs=rngs) if settings.gain else None
        for cell in self.cells:  # As in Keras, the forget gates start open.
            bias = cell.dense_h.bias
            bias[...] = (jnp.arange(bias.size) // cell.hidden_features == 1).astype(bias.dtype)

    def states(self, x: Float[Array, "*n features"], grid: Array) -> tuple[Array, Array | None]:
        """The last LSTM's output at each step, and the outputs that place a jump."""
        for layer in self.encoder:
            x = nnx.silu(layer(x))
        batch = x.shape[:-1]

        def step(carries: list[Any], position: Array) -> tuple[list[Any], Array]:
            state, moved = jnp.concatenate([jnp.full((*batch, 1), position), x], axis=-1), []
            for cell, carry in zip(self.cells, carries, strict=True):
                carry, state = cell(carry, state)
                moved.append(carry)
            return moved, state

        blank = [(jnp.zeros((*batch, cell.hidden_features), x.dtype),) * 2 for cell in self.cells]
        positions = grid[:: self.stride].astype(x.dtype)
        states = jnp.moveaxis(jax.lax.scan(step, blank, positions)[1], 0, -2)
        if self.gain is not None:
            states *= 1 + self.gain(x)[..., None, :]
        return states, None if self.place is None else self.place(x)

    def head(self, x: Float[Array, "*n units"], masks: list[Any]) -> Float[Array, "*n outputs"]:
        """The linear layers after the LSTMs, each with its dropout mask."""
        for layer, mask in zip(self.dense, masks, strict=True):
            x = layer(x) * mask
        return self.output(x)


def _stack(layer: Any, widths: tuple[int, ...], rngs: nnx.Rngs) -> nnx.List:
    return nnx.List([layer(*size, rngs=rngs) for size in pairwise(widths)])


@stored_as("lstm settings")
class LSTM(Ensemble):
    """Independently trained LSTMs, each an ensemble of fixed dropout masks.

    Args:
        encoder: Dense layers before the LSTMs.
        units: The stacked LSTMs.
        dense: The linear layers after them, each followed by dropout.
        masks: Dropout masks for each member (T in Eq. 11).
        length: The most steps along the curve; each emits several points. `None` is one a point.
        covariance: `"kernel"` is Eq. 1, and `"ensemble"` that of the dropout curves themselves.
        gamma: γ of Eq. 1, on the standardised grid. By default it is fitted by Eq. 2.
        positive: End in a softplus, for responses that are never negative.
        tuned: Train by Muon on a robust loss, in one unit for the whole curve, and model jumps.
            Otherwise it is plain Adam on the squared error (Eq. 9).
        gain: Let the design multiply the last LSTM's state. A state is bounded, so without this
            no curve can go far beyond those of the runs.
    """

    members: int = 4
    steps: int | None = None
    batch_size: int = 32
    learning_rate: float = 0.012
    weight_decay: float = 0.02
    encoder: tuple[int, ...] = (64, 64)
    units: tuple[int, ...] = (32, 32)
    dense: tuple[int, ...] = (48,)
    dropout: float = 0.005
    masks: int = 6
    length: int | None = 32
    covariance: Literal["kernel", "ensemble"] = "ensemble"
    gamma: float | None = None
    positive: bool = False
    tuned: bool = True
    gain: bool = True

    def __post_init__(self) -> None:
        self.encoder, self.units, self.dense = map(tuple, (self.encoder, self.units, self.dense))
        for width in (*self.encoder, *(self.units or [None]), *(self.dense or [None])):
            require_count("Each layer's width", width, 1, MAX_WIDTH)
        require_count("masks", self.masks, 1, 1024)
        require_count("length", 1 if self.length is None else self.length)
        if self.covariance not in ("kernel", "ensemble"):
            raise InputError(f"covariance is 'kernel' or 'ensemble', not {self.covariance!r}.")
        if not 0 <= self.dropout < 1 or not (self.gamma is None or self.gamma > 0):
            raise InputError("dropout must be at least 0 and under 1, and gamma above 0.")

    @classmethod
    def paper(cls, **changes: Any) -> LSTM:
        """The network of Sec. 4.3, with the covariance of Eqs. 1 and 2."""
        settings: dict[str, Any] = PAPER | changes
        return cls(**settings)

    def network_class(self) -> type:
        return Network

    def optimiser(self) -> Optimiser:
        return "muon" if self.tuned else "adam"

    def default_steps(self, runs: int) -> int:
        by_epochs = PAPER_EPOCHS * runs / self.batch_size
        steps = STEPS_A_ROOT_RUN * runs**0.5 if self.tuned else by_epochs
        return int(np.clip(steps, LEAST_STEPS, MAX_STEPS))

    def passes(self, sizes: Sizes) -> int:
        return min(self.length or sizes.points, sizes.points)

    def draw_masks(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> list[Array]:
        """A dropout mask for each linear layer, scaled to a mean of 1."""
        keep, keys = 1 - self.dropout, jax.random.split(key, len(self.dense))
        kept = (
            jax.random.bernoulli(k, keep, (*shape, n))
            for k, n in zip(keys, self.dense, strict=True)
        )
        return [mask.astype(jnp.float32) / keep for mask in kept]

    def frames(self, runs: Runs) -> Float[np.ndarray, "2 b k"]:
        if self.positive:  # The softplus gives the curve itself.
            return shared_frames(runs, centre=0)
        return shared_frames(runs) if self.tuned else super().frames(runs)

    def curves(
        self, outputs: Float[Array, "*n steps outputs"], frames: Array
    ) -> Float[Array, "*n b k"]:
        """Standardised curves from the last layer."""
        _, branches, points = frames.shape
        split = outputs.reshape(*outputs.shape[:-1], branches, -1).swapaxes(-2, -3)
        curves = split.reshape(*split.shape[:-2], -1)[..., :points]
        return frames[0] + frames[1] * (nnx.softplus(curves) if self.positive else curves)

    def outputs(self, weights: PyTree, batch: Batch, key: PRNGKeyArray | None) -> Outputs:
        network = self.network(weights, batch.sizes)
        states, place = network.states(batch.features, batch.grid)
        # A mask that lasts the whole curve is what gives the dropout curves a covariance.
        shape = len(states), 1 if self.covariance == "ensemble" else states.shape[1]
        masks = [1] * len(self.dense) if key is None else self.draw_masks(key, shape)
        outputs = network.head(states, masks)
        return Outputs(self.curves(outputs, batch.frames), place)

    def misfit(self, errors: Float[Array, "n k"], std: Any, emphasis: Array) -> Float[Array, ""]:
        squared = (errors * emphasis) ** 2
        if not self.tuned:
            return squared.mean()
        return CURVE_WEIGHT * jnp.sqrt(squared + SMOOTHING**2).mean()

    def retrain(self, runs: Runs, key: PRNGKeyArray, previous: Any) -> TrainedLSTM:
        if self.positive and (runs.responses < -runs.centre / runs.scale - 1e-4).any():
            raise InputError(
                "The paper's network ends in a softplus, but these curves go below 0. "
                "Use LSTM(), or LSTM.paper(positive=False)."
            )
        runs = runs if self.tuned else runs._replace(jumps=None)
        for_training, for_masks = jax.random.split(key)
        weights, frames = train_members(self, runs, for_training, previous), self.frames(runs)
        sizes = Sizes(runs.features.shape[1], len(runs.grid), frames.shape[1])
        heads = self._folded_heads(weights, sizes, for_masks)
        gamma = None
        if self.covariance == "kernel":
            gamma = self.gamma or fit_gamma(runs.grid, runs.responses * runs.emphasis)
        return TrainedLSTM(self, weights, heads, np.float32(runs.grid), frames, gamma)

    def _folded_heads(
        self, weights: PyTree, sizes: Sizes, key: PRNGKeyArray
    ) -> Float[np.ndarray, "members masks units+1 outputs"]:
        """Each member's linear layers under each fixed mask, as one bias row and one matrix.

        With its mask fixed, the head is an affine map h. So its bias is h(0), and row i of its
        matrix is h(eᵢ) − h(0).
        """
        zero_and_units = jnp.eye(self.units[-1] + 1, self.units[-1], -1)

        def fold(weights: PyTree, masks: list[Array]) -> Array:
            values = self.network(weights, sizes).head(zero_and_units, masks)
            return values.at[:, 1:].add(-values[:, :1])

        masks = self.draw_masks(key, (self.members, self.masks, 1))
        return np.asarray(jax.vmap(fold)(weights, masks))


@stored_as("lstm")
class TrainedLSTM(Predictor):
    """Each of the `heads`, a member's linear layers under one mask, gives one dropout curve."""

    settings: LSTM = eqx.field(static=True)
    weights: PyTree
    heads: Float[Any, "members masks units+1 outputs"]
    grid: Float[Any, " k"]
    frames: Float[Any, "2 b k"]
    gamma: float | None

    def __call__(self, features: Float[Array, " features"]) -> Moments:
        _, branches, points = self.frames.shape

        def member(weights: PyTree, heads: Array) -> tuple[Array, Array | None]:
            network = self.settings.network(weights, Sizes(len(features), points, branches))
            states, place = network.states(features, self.grid)
            outputs = states @ heads[:, 1:] + heads[:, :1]
            curves = self.settings.curves(outputs, self.frames)
            return curves, None if place is None else passed_log_odds(place, points)

        curves, log_odds = jax.vmap(member)(self.weights, self.heads)
        log_odds = None if log_odds is None else log_odds.repeat(self.settings.masks, axis=0)
        mean, spread, jump = combine(curves.reshape(-1, branches, points), log_odds)
        std = jnp.sqrt((spread**2).sum(0) + 1e-12)
        return Moments(mean, std, spread if self.gamma is None else spread[:0], jump)

    def correlation(self) -> Float[np.ndarray, "samples k"] | None:
        return None if self.gamma is None else kernel_samples(np.asarray(self.grid), self.gamma)
