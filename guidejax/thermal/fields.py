"""Smooth fields that stand for images: tanh of the signed distance to the nearest pore wall.

A field is positive in the solid. A coarse one is cheap for the critic to read, and a fine one
gives the solver a wall to move.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy import ndimage

from guidejax.thermal.measurement import MAX_ITERATIONS, both_ways

SIZE = 128
RANGE = 6.0  # Pixels over which a field saturates.
WALL = 1.5  # Pixels of solid, beside a pore, that carry the derivative.

Field = Float[Array, "size size"]


def image_field(solid: Bool[np.ndarray, "128 128"], size: int) -> Float[np.ndarray, "size size"]:
    """An image's field, at the centres of `size` × `size` cells (64 at most)."""
    if solid.all() or not solid.any():
        return np.full((size, size), 1 if solid.any() else -1, np.float32)
    inside, outside = (ndimage.distance_transform_edt(phase) - 0.5 for phase in (solid, ~solid))
    cell = SIZE // size
    cells = np.where(solid, inside, -outside).reshape(size, cell, size, cell)
    middle = slice(cell // 2 - 1, cell // 2 + 1)
    return np.tanh(cells[:, middle, :, middle].mean((1, 3)) / RANGE).astype(np.float32)


def field_conductivity(
    field: Field, tolerance: float, max_iterations: int = MAX_ITERATIONS
) -> Float[Array, " 2"]:
    """kx and ky of the binary image `field > 0`, with the derivative of its moving walls.

    Moving an insulating wall changes the conductivity by the energy density on its solid side.
    So the solver sees only zeros and ones, and the derivative flows through that strip alone.
    """
    strip = jnp.clip(field * RANGE / WALL, 0, 1)
    solid = jnp.where(field > 0, 1 + (strip - jax.lax.stop_gradient(strip)), 0)
    return both_ways(solid, tolerance, max_iterations)[0]
