"""The paper's LSTM with Monte Carlo dropout (Sec. 4.3), and a tuned ensemble of small ones."""

import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from guidejax.errors import InputError, require_count
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Moments, Predictor, Runs
from guidejax.surrogates.ensemble import Batch, Ensemble, as_batch
from guidejax.surrogates.kernel import fit_gamma, kernel_samples


class Network(nnx.Module):
    """An optional dense encoder, stacked LSTMs, then linear layers that are each dropped out."""

    def __init__(self, settings: "LSTM", features: int, points: int, rngs: nnx.Rngs):
        self.stride = math.ceil(points / (settings.length or points))
        widths = (features, *settings.encoder)
        self.encoder = _stack(nnx.Linear, widths, rngs)
        self.cells = _stack(nnx.OptimizedLSTMCell, (widths[-1] + 1, *settings.units), rngs)
        self.dense = _stack(nnx.Linear, (settings.units[-1], *settings.dense), rngs)
        self.output = nnx.Linear(settings.dense[-1], self.stride, rngs=rngs)
        for cell in self.cells:  # As in Keras, the forget gates start open.
            bias = cell.dense_h.bias
            bias[...] = (jnp.arange(bias.size) // cell.hidden_features == 1).astype(bias.dtype)

    def states(self, x: Float[Array, "*n features"], grid: Array) -> Float[Array, "*n steps units"]:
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
        return jnp.moveaxis(jax.lax.scan(step, blank, positions)[1], 0, -2)

    def head(self, x: Float[Array, "*n units"], masks: list[Any]) -> Float[Array, "*n stride"]:
        for layer, mask in zip(self.dense, masks, strict=True):
            x = layer(x) * mask
        return self.output(x)


def _stack(layer: Any, widths: tuple[int, ...], rngs: nnx.Rngs) -> nnx.List:
    return nnx.List([layer(*size, rngs=rngs) for size in zip(widths, widths[1:], strict=False)])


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
        anneal: Warm up and decay the learning rate. Otherwise it is plain Adam.
    """

    members: int = 4
    steps: int | None = None
    batch_size: int = 32
    learning_rate: float = 6e-3
    weight_decay: float = 0.02
    encoder: tuple[int, ...] = (64, 64)
    units: tuple[int, ...] = (64, 32)
    dense: tuple[int, ...] = (128,)
    dropout: float = 0.02
    masks: int = 6
    length: int | None = 16
    covariance: Literal["kernel", "ensemble"] = "ensemble"
    gamma: float | None = None
    positive: bool = False
    anneal: bool = True

    def __post_init__(self) -> None:
        self.encoder, self.units, self.dense = map(tuple, (self.encoder, self.units, self.dense))
        for width in (*self.encoder, *(self.units or [None]), *(self.dense or [None])):
            require_count("Each layer's width", width, 1, 2**14)
        require_count("masks", self.masks, 1, 1024)
        require_count("length", 1 if self.length is None else self.length)
        if self.covariance not in ("kernel", "ensemble"):
            raise InputError(f"covariance is 'kernel' or 'ensemble', not {self.covariance!r}.")
        if not 0 <= self.dropout < 1 or not (self.gamma is None or self.gamma > 0):
            raise InputError("dropout must be at least 0 and under 1, and gamma above 0.")

    @classmethod
    def paper(cls, **changes: Any) -> "LSTM":
        """The network of Sec. 4.3, with the covariance of Eqs. 1 and 2."""
        network = {"encoder": (), "units": (256, 128), "dense": (256, 256), "length": None}
        ensemble = {"members": 1, "dropout": 0.2, "masks": 30, "covariance": "kernel"}
        training = {"batch_size": 64, "learning_rate": 1e-3, "weight_decay": 0.0, "anneal": False}
        settings: dict[str, Any] = {**network, **ensemble, **training, "positive": True}
        return cls(**settings | changes)

    def network(self, features: int, points: int, rngs: nnx.Rngs) -> Network:
        return Network(self, features, points, rngs)

    def optimiser(self, steps: Array) -> optax.GradientTransformation:
        return super().optimiser(steps) if self.anneal else optax.adam(self.learning_rate)

    def default_steps(self, runs: int) -> int:
        return int(np.clip(300 * runs // self.batch_size, 1200, 24_000))

    def draw_masks(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> list[Array]:
        keep, keys = 1 - self.dropout, jax.random.split(key, len(self.dense))
        kept = (
            jax.random.bernoulli(k, keep, (*shape, n))
            for k, n in zip(keys, self.dense, strict=True)
        )
        return [mask.astype(jnp.float32) / keep for mask in kept]

    def finish(
        self, outputs: Float[Array, "*n steps stride"], emphasis: Array, floor: Array
    ) -> Array:
        """Standardised curves from the last layer."""
        curves = outputs.reshape(*outputs.shape[:-2], -1)[..., : len(floor)]
        return nnx.softplus(curves) / emphasis + floor if self.positive else curves

    def predict(self, network: Network, batch: Batch, key: Any = None) -> Float[Array, "n k"]:
        states = network.states(batch.features, batch.grid)
        # A mask that lasts the whole curve is what gives the dropout curves a covariance.
        shape = len(states), 1 if self.covariance == "ensemble" else states.shape[1]
        masks = [1] * len(self.dense) if key is None else self.draw_masks(key, shape)
        return self.finish(network.head(states, masks), batch.emphasis, batch.floor)

    def loss(self, network: Network, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        errors = (self.predict(network, batch, key) - batch.responses) * batch.emphasis
        # Under Eq. 9's square, a jump in the curve takes all of a small network's attention.
        return jnp.sqrt(errors**2 + 0.03**2).mean() if self.anneal else (errors**2).mean()

    def train(self, runs: Runs, key: PRNGKeyArray) -> "TrainedLSTM":
        if self.positive and (runs.responses < -runs.centre / runs.scale - 1e-4).any():
            raise InputError(
                "The paper's network ends in a softplus, but these curves go below 0. "
                "Use LSTM(), or LSTM.paper(positive=False)."
            )
        training, dropping = jax.random.split(key)
        weights = self.train_members(runs, training)
        shape = runs.features.shape[1], len(runs.grid)

        def fold(weights: PyTree, masks: list[Array]) -> Array:
            # Under a fixed mask the head is affine: its values at 0 and the unit vectors say all.
            probes = jnp.eye(self.units[-1] + 1, self.units[-1], -1)
            values = self.assemble(weights, *shape).head(probes, masks)
            return values.at[:, 1:].add(-values[:, :1])

        heads = jax.vmap(fold)(weights, self.draw_masks(dropping, (self.members, self.masks, 1)))
        gamma = None
        if self.covariance == "kernel":
            gamma = self.gamma or fit_gamma(runs.grid, runs.responses * runs.emphasis)
        _, _, grid, emphasis, floor = as_batch(runs)
        return TrainedLSTM(self, weights, np.asarray(heads), grid, emphasis, floor, gamma)


@stored_as("lstm")
class TrainedLSTM(Predictor):
    settings: LSTM
    weights: PyTree
    heads: Float[Any, "members masks units+1 stride"]
    grid: Float[Any, " k"]
    emphasis: Float[Any, " k"]
    floor: Float[Any, " k"]
    gamma: float | None

    def curves(self, features: Float[Array, " features"]) -> Float[Array, "samples k"]:
        """One curve for each member and mask."""

        def member(weights: PyTree, heads: Array) -> Array:
            network = self.settings.assemble(weights, len(features), len(self.grid))
            outputs = network.states(features, self.grid) @ heads[:, 1:] + heads[:, :1]
            return self.settings.finish(outputs, self.emphasis, self.floor)

        return jax.vmap(member)(self.weights, self.heads).reshape(-1, len(self.grid))

    def __call__(self, features: Float[Array, " features"]) -> Moments:
        curves = self.curves(features)
        mean = curves.mean(0)
        spread = (curves - mean) / len(curves) ** 0.5
        std = jnp.sqrt((spread**2).sum(0) + 1e-12)
        return Moments(mean, std, spread if self.gamma is None else spread[:0])

    def correlation(self) -> Float[np.ndarray, "samples k"] | None:
        return None if self.gamma is None else kernel_samples(np.asarray(self.grid), self.gamma)
