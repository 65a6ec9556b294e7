"""Parts that the generators and the critic share."""

from itertools import product

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from guidejax.thermal.conditions import (
    Condition,
    conductivity_feature_count,
    setting_feature_count,
)

PATCH = 4  # Field values along the side of a patch, which a network treats as one position.


class SettingEncoder(nnx.Module):
    """Turns a whole condition into a shift of a layer that reads only its conductivities."""

    def __init__(self, dimensions: int, width: int, rngs: nnx.Rngs):
        features = conductivity_feature_count(dimensions) + setting_feature_count(dimensions)
        self.hidden = nnx.Linear(features, width, rngs=rngs)
        self.output = nnx.Linear(width, width, rngs=rngs)

    def __call__(self, condition: Condition) -> Float[Array, " width"]:
        features = condition.conductivity_features(), condition.setting_features()
        return self.output(nnx.silu(self.hidden(jnp.concatenate(features))))


def windows(grid: Float[Array, "*n channels"]) -> Float[Array, "*fewer more_channels"]:
    """Every window 2 wide. A dense layer on it is a convolution that a CPU differentiates fast."""
    shifts = product((slice(None, -1), slice(1, None)), repeat=grid.ndim - 1)
    return jnp.concatenate([grid[shift] for shift in shifts], -1)


def to_patches(field: Float[Array, "*sides"]) -> Float[Array, "*patches channels"]:
    """Fold each patch of a field into channels."""
    n, axes = len(field) // PATCH, range(2 * field.ndim)
    patches = field.reshape((n, PATCH) * field.ndim).transpose(*axes[::2], *axes[1::2])
    return patches.reshape(*(n,) * field.ndim, -1)


def from_patches(patches: Float[Array, "n n 16"]) -> Float[Array, "side side"]:
    """Undo `to_patches`, for an image."""
    n = len(patches)
    return patches.reshape(n, n, PATCH, PATCH).swapaxes(1, 2).reshape(n * PATCH, n * PATCH)
