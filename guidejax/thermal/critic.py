"""The Wasserstein critic: how real a field looks, for its condition."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from guidejax.thermal.conditions import Condition, conductivity_feature_count
from guidejax.thermal.fields import Field
from guidejax.thermal.generators import Architecture
from guidejax.thermal.layers import PATCH, SettingEncoder, to_patches, windows

# Checkpoints hold weights in the order of their layers' names, so a new name needs a new format.
CHANNELS = 32
WIDTH = 96
TYPICAL_FIELD = 0.5  # Taken off the input, since most of a field is solid.
NEGATIVE_SLOPE = 0.2


class Critic(nnx.Module):
    """Two convolutions, then a score for texture anywhere and one for the whole arrangement."""

    def __init__(self, architecture: Architecture, rngs: nnx.Rngs):
        dimensions = architecture.dimensions
        side = architecture.resolution // PATCH - 2  # Each convolution takes one patch off.
        self.condition = nnx.Linear(conductivity_feature_count(dimensions), WIDTH, rngs=rngs)
        self.first = nnx.Linear((2 * PATCH) ** dimensions, CHANNELS, rngs=rngs)
        self.second = nnx.Linear(2**dimensions * CHANNELS, CHANNELS, rngs=rngs)
        self.shift = nnx.Linear(WIDTH, CHANNELS, rngs=rngs)
        self.texture = nnx.Linear(WIDTH, CHANNELS, rngs=rngs)
        self.whole = nnx.Linear(side**dimensions * CHANNELS, WIDTH, rngs=rngs)
        self.score = nnx.Linear(WIDTH, WIDTH, rngs=rngs)
        self.settings = SettingEncoder(dimensions, WIDTH, rngs) if architecture.is_mixed else None

    def __call__(self, field: Field, condition: Condition) -> Float[Array, ""]:
        shift = 0 if self.settings is None else self.settings(condition)
        embedding = nnx.silu(self.condition(condition.conductivity_features()) + shift)
        grid = _activate(self.first(windows(to_patches(field - TYPICAL_FIELD))))
        grid = _activate(self.second(windows(grid)) + self.shift(embedding))
        whole = _activate(self.whole(grid.ravel()) + embedding)
        # The condition enters by projection (Miyato and Koyama, "cGANs with Projection
        # Discriminator"), which needs no classes.
        texture = jnp.sum(grid.reshape(-1, CHANNELS).sum(0) * self.texture(embedding)) / len(grid)
        return texture + jnp.sum(whole * self.score(embedding))


def _activate(values: Array) -> Array:
    return nnx.leaky_relu(values, NEGATIVE_SLOPE)
