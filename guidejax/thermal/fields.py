"""Smooth fields that stand for images and volumes: tanh of the signed distance to a pore's wall.

A field is positive in the solid. A coarse one is cheap for the critic to read, and a fine one
gives the solver a wall to move.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy import ndimage

from guidejax.thermal.measurement import MAX_ITERATIONS, local_conductivity, solve_directions

# The pixels along a side of what generators draw, by the number of dimensions.
SIDE = {2: 128, 3: 64}
SATURATION = 6.0  # Pixels from a wall at which a field is tanh(1).
STRIP = 1.5  # Pixels, on each side of a wall, that carry the derivative.

Field = Float[Array, "*sides"]


def image_field(solid: Bool[np.ndarray, "*sides"], resolution: int) -> Float[np.ndarray, "*cells"]:
    """An image's field, at the centres of `resolution` cells a side, each 2 pixels or more."""
    if solid.all() or not solid.any():
        return np.full((resolution,) * solid.ndim, 1 if solid.any() else -1, np.float32)
    inside, outside = (ndimage.distance_transform_edt(phase) - 0.5 for phase in (solid, ~solid))
    cell = len(solid) // resolution
    cells = np.where(solid, inside, -outside).reshape((resolution, cell) * solid.ndim)
    middles = cells[(slice(None), slice(cell // 2 - 1, cell // 2 + 1)) * solid.ndim]
    return np.tanh(middles.mean(tuple(range(1, cells.ndim, 2))) / SATURATION).astype(np.float32)


def field_properties(
    field: Field, pore_conductivity: Any, tolerance: float, max_iterations: int = MAX_ITERATIONS
) -> Float[Array, " directions+1"]:
    """The conductivities, then the porosity, of the binary image `field > 0`.

    The solver sees only zeros and ones, and the derivative is that of moving the walls. For pores
    of conductivity c, this is (1 − c) times a mean of |∇T|² on a wall's two sides. The weights
    1 : c are the ones that suit both the gradient along the wall and the flux through it.
    """
    depth = field * SATURATION / STRIP
    outer, inner = jnp.where(depth > 0, jnp.minimum(depth, 1), 0), jnp.clip(depth, -1, 0)
    strips = (outer + pore_conductivity * inner) / (1 + pore_conductivity)
    solid = (field > 0) + (strips - jax.lax.stop_gradient(strips))
    local = local_conductivity(solid, pore_conductivity)
    return jnp.append(solve_directions(local, tolerance, max_iterations)[0], 1 - solid.mean())
