"""The Wasserstein critic: how real a field looks, for its condition."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from guidejax.thermal.conditions import Condition, feature_counts
from guidejax.thermal.fields import Field
from guidejax.thermal.generators import Architecture
from guidejax.thermal.layers import CELL, SettingEncoder, to_cells, windows

CHANNELS = 32
WIDTH = 96
TYPICAL_FIELD = 0.5  # Taken off the input, since most of a field is solid.


class Critic(nnx.Module):
    """Two convolutions, then a score for texture anywhere and one for the whole arrangement."""

    def __init__(self, architecture: Architecture, rngs: nnx.Rngs):
        dimensions, cells = architecture.dimensions, architecture.resolution // CELL - 2
        self.condition = nnx.Linear(feature_counts(dimensions)[0], WIDTH, rngs=rngs)
        self.first = nnx.Linear((2 * CELL) ** dimensions, CHANNELS, rngs=rngs)
        self.second = nnx.Linear(2**dimensions * CHANNELS, CHANNELS, rngs=rngs)
        self.shift = nnx.Linear(WIDTH, CHANNELS, rngs=rngs)
        self.texture = nnx.Linear(WIDTH, CHANNELS, rngs=rngs)
        self.whole = nnx.Linear(cells**dimensions * CHANNELS, WIDTH, rngs=rngs)
        self.score = nnx.Linear(WIDTH, WIDTH, rngs=rngs)
        self.settings = SettingEncoder(dimensions, WIDTH, rngs) if architecture.is_mixed else None

    def __call__(self, field: Field, condition: Condition) -> Float[Array, ""]:
        shift = 0 if self.settings is None else self.settings(condition)
        label = nnx.silu(self.condition(condition.conductivity_features()) + shift)
        grid = _activate(self.first(windows(to_cells(field - TYPICAL_FIELD))))
        grid = _activate(self.second(windows(grid)) + self.shift(label))
        whole = _activate(self.whole(grid.ravel()) + label)
        # The condition enters by projection (Miyato and Koyama, "cGANs with Projection
        # Discriminator"), which needs no classes.
        texture = jnp.sum(grid.reshape(-1, CHANNELS).sum(0) * self.texture(label)) / len(grid)
        return texture + jnp.sum(whole * self.score(label))


def _activate(values: Array) -> Array:
    return nnx.leaky_relu(values, 0.2)
