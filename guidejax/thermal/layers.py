"""Parts that the generators and the critic share."""

import jax.numpy as jnp
from jaxtyping import Array, Float

CELL = 4  # Field values along the side of a cell.
CONDITION_FEATURES = 4

Condition = Float[Array, " 2"]


def resistance(condition: Condition) -> Condition:
    """log(1/k − 1), in which a pore's size and stretch act almost linearly."""
    return jnp.log(1 / jnp.clip(condition, 1e-3, 0.998) - 1)


def condition_features(condition: Condition) -> Float[Array, " 4"]:
    """kx and ky as networks read them."""
    return jnp.concatenate([(condition - 0.7) / 0.2, (resistance(condition) + 1) / 1.5])


def windows(grid: Float[Array, "n n channels"]) -> Float[Array, "n-1 n-1 4*channels"]:
    """Every 2 × 2 window. A dense layer on it is a convolution that a CPU differentiates fast."""
    return jnp.concatenate([grid[:-1, :-1], grid[:-1, 1:], grid[1:, :-1], grid[1:, 1:]], -1)


def to_cells(field: Float[Array, "size size"]) -> Float[Array, "n n 16"]:
    """Fold each cell of a field into channels."""
    n = len(field) // CELL
    return field.reshape(n, CELL, n, CELL).swapaxes(1, 2).reshape(n, n, CELL**2)


def from_cells(cells: Float[Array, "n n 16"]) -> Float[Array, "size size"]:
    """Undo `to_cells`."""
    n = len(cells)
    return cells.reshape(n, n, CELL, CELL).swapaxes(1, 2).reshape(n * CELL, n * CELL)
