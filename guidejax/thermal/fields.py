"""Smooth fields that stand for images: tanh of the signed distance to the nearest pore's surface.

A field is positive in the solid. A coarse one is cheap for the critic to read, and a fine one
gives the solver a surface to move.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float
from scipy import ndimage

from guidejax.thermal.conjugate_gradients import Stopping
from guidejax.thermal.fem import MAX_ITERATIONS, TOLERANCE, element_conductivity, solve_slabs

# The pixels along a side of what generators draw, by the number of dimensions.
SIDE = {2: 128, 3: 64}
SATURATION = 6.0  # Pixels from a surface at which a field is tanh(1).
STRIP_WIDTH = 1.5  # Pixels, on each side of a surface, that carry the derivative.
USUAL_STOPPING = Stopping(TOLERANCE, MAX_ITERATIONS)

Field = Float[Array, "*sides"]


def image_field(solid: Bool[np.ndarray, "*sides"], resolution: int) -> Float[np.ndarray, "*coarse"]:
    """An image's field on a grid of `resolution` a side, whose spacing is 2 pixels or more."""
    if solid.all() or not solid.any():
        return np.full((resolution,) * solid.ndim, 1 if solid.any() else -1, np.float32)
    # The surface lies half a pixel short of the nearest centre in the other phase.
    in_solid, in_pores = (ndimage.distance_transform_edt(phase) - 0.5 for phase in (solid, ~solid))
    spacing = len(solid) // resolution
    blocks = np.where(solid, in_solid, -in_pores).reshape((resolution, spacing) * solid.ndim)
    middles = blocks[(slice(None), slice(spacing // 2 - 1, spacing // 2 + 1)) * solid.ndim]
    distance = middles.mean(tuple(range(1, blocks.ndim, 2)))
    return np.tanh(distance / SATURATION).astype(np.float32)


def field_properties(
    field: Field, pore_conductivity: ArrayLike, stopping: Stopping = USUAL_STOPPING
) -> Float[Array, " directions+1"]:
    """The conductivities, then the porosity, of the binary image `field > 0`.

    The solver sees only zeros and ones, and the derivative is that of moving the surfaces. For
    pores of conductivity c, this is (1 − c) times a mean of |∇T|² on a surface's two sides. The
    weights 1 : c are the ones that suit both the gradient along it and the flux through it.
    """
    depth = field * SATURATION / STRIP_WIDTH
    solid_strip, pore_strip = jnp.where(depth > 0, jnp.minimum(depth, 1), 0), jnp.clip(depth, -1, 0)
    strips = (solid_strip + pore_conductivity * pore_strip) / (1 + pore_conductivity)
    # The bracket is 0, and is there for its derivative.
    solid = (field > 0) + (strips - jax.lax.stop_gradient(strips))
    solution = solve_slabs(element_conductivity(solid, pore_conductivity), stopping)
    return jnp.append(solution.conductivity, 1 - solid.mean())
