"""The Wasserstein critic: how real a field looks, for its condition."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from guidejax.thermal.fields import Field
from guidejax.thermal.layers import (
    CELL,
    CONDITION_FEATURES,
    Condition,
    condition_features,
    to_cells,
    windows,
)

_CHANNELS = 32
_WIDTH = 96


class Critic(nnx.Module):
    """Two convolutions, then a score for texture anywhere and one for the whole arrangement."""

    def __init__(self, resolution: int, rngs: nnx.Rngs):
        cells = resolution // CELL - 2
        self.condition = nnx.Linear(CONDITION_FEATURES, _WIDTH, rngs=rngs)
        self.first = nnx.Linear(4 * CELL**2, _CHANNELS, rngs=rngs)
        self.second = nnx.Linear(4 * _CHANNELS, _CHANNELS, rngs=rngs)
        self.shift = nnx.Linear(_WIDTH, _CHANNELS, rngs=rngs)
        self.texture = nnx.Linear(_WIDTH, _CHANNELS, rngs=rngs)
        self.whole = nnx.Linear(cells**2 * _CHANNELS, _WIDTH, rngs=rngs)
        self.score = nnx.Linear(_WIDTH, _WIDTH, rngs=rngs)

    def __call__(self, field: Field, condition: Condition) -> Float[Array, ""]:
        label = nnx.silu(self.condition(condition_features(condition)))
        grid = _activate(self.first(windows(to_cells(field - 0.5))))
        grid = _activate(self.second(windows(grid)) + self.shift(label))
        whole = _activate(self.whole(grid.ravel()) + label)
        # The condition enters by projection (Miyato and Koyama, "cGANs with Projection
        # Discriminator"), which needs no classes.
        texture = jnp.sum(grid.sum((0, 1)) * self.texture(label)) / len(grid)
        return texture + jnp.sum(whole * self.score(label))


def _activate(values: Array) -> Array:
    return nnx.leaky_relu(values, 0.2)
