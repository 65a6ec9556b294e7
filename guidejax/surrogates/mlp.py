"""A deep ensemble of multilayer perceptrons with variance heads."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from guidejax.errors import require_count
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Moments, Predictor, Runs
from guidejax.surrogates.ensemble import Batch, Ensemble

LEAST_STD = 1e-3


class Network(nnx.Module):
    def __init__(self, features: int, widths: tuple[int, ...], points: int, rngs: nnx.Rngs):
        sizes = zip((features, *widths), widths, strict=False)
        self.hidden = nnx.List([nnx.Linear(*size, rngs=rngs) for size in sizes])
        self.head = nnx.Linear(
            widths[-1], 2 * points, kernel_init=nnx.initializers.zeros, rngs=rngs
        )

    def __call__(self, x: Float[Array, "*n features"]) -> tuple[Array, Array]:
        for layer in self.hidden:
            x = nnx.silu(layer(x))
        mean, log_std = jnp.split(self.head(x), 2, axis=-1)
        return mean, LEAST_STD + jnp.exp(jnp.minimum(log_std, 2))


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
    beta: float = 0.5

    def __post_init__(self) -> None:
        self.widths = tuple(self.widths)
        for width in self.widths or [None]:
            require_count("Each of widths", width, 1, 2**14)

    def network(self, features: int, points: int, rngs: nnx.Rngs) -> Network:
        return Network(features, self.widths, points, rngs)

    def default_steps(self, runs: int) -> int:
        return int(np.clip(10 * runs, 1200, 30_000))

    def predict(self, network: Network, batch: Batch) -> Float[Array, "n k"]:
        return network(batch.features)[0]

    def loss(self, network: Network, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        mean, std = network(batch.features)
        surprise = jnp.log(std) + 0.5 * ((mean - batch.responses) / std) ** 2
        # β-NLL: the plain likelihood gives up on hard points by calling them noise.
        weights = jax.lax.stop_gradient(std * batch.emphasis) ** (2 * self.beta)
        return (weights * surprise).mean() / weights.mean()

    def train(self, runs: Runs, key: PRNGKeyArray) -> "TrainedMLP":
        return TrainedMLP(self, len(runs.grid), self.train_members(runs, key))


@stored_as("mlp")
class TrainedMLP(Predictor):
    settings: MLP
    points: int
    weights: PyTree

    def __call__(self, features: Float[Array, " features"]) -> Moments:
        def member(weights: PyTree) -> tuple[Array, Array]:
            return self.settings.assemble(weights, len(features), self.points)(features)

        means, stds = jax.vmap(member)(self.weights)
        mean = means.mean(0)
        return Moments(mean, jnp.sqrt((stds**2).mean(0)), (means - mean) / len(means) ** 0.5)
