"""Parts that the generators and the critic share."""

from itertools import product

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from guidejax.thermal.conditions import Condition, feature_counts

CELL = 4  # Field values along the side of a cell.


class SettingEncoder(nnx.Module):
    """Turns a whole request into a shift of a layer that reads only its conductivities."""

    def __init__(self, dimensions: int, width: int, rngs: nnx.Rngs):
        self.hidden = nnx.Linear(sum(feature_counts(dimensions)), width, rngs=rngs)
        self.output = nnx.Linear(width, width, rngs=rngs)

    def __call__(self, condition: Condition) -> Float[Array, " width"]:
        features = condition.conductivity_features(), condition.setting_features()
        return self.output(nnx.silu(self.hidden(jnp.concatenate(features))))


def windows(grid: Float[Array, "*n channels"]) -> Float[Array, "*fewer more_channels"]:
    """Every window 2 wide. A dense layer on it is a convolution that a CPU differentiates fast."""
    shifts = product((slice(None, -1), slice(1, None)), repeat=grid.ndim - 1)
    return jnp.concatenate([grid[shift] for shift in shifts], -1)


def to_cells(field: Float[Array, "*sides"]) -> Float[Array, "*cells channels"]:
    """Fold each cell of a field into channels."""
    n, axes = len(field) // CELL, range(2 * field.ndim)
    cells = field.reshape((n, CELL) * field.ndim).transpose(*axes[::2], *axes[1::2])
    return cells.reshape(*(n,) * field.ndim, -1)


def from_cells(cells: Float[Array, "n n 16"]) -> Float[Array, "side side"]:
    """Undo `to_cells`, for an image."""
    n = len(cells)
    return cells.reshape(n, n, CELL, CELL).swapaxes(1, 2).reshape(n * CELL, n * CELL)
