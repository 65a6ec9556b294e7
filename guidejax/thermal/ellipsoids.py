"""Parallel ellipses in a square, or ellipsoids in a cube: keeping them apart, and drawing them.

Lengths are in pixels. Vectors have their components x, y, z on the first axis.
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from guidejax.thermal.fields import SATURATION, SIDE, Field
from guidejax.thermal.stretches import Rotation, small_matmul, small_sum

MOST_PORES = 16
# These keep pores apart, enclosed and recognisable once they are drawn in pixels.
LEAST_GAP = 3.0
LEAST_MARGIN = 2.0
LEAST_SEMI_AXIS = 2.0
# The share of an overlap by which each of two pores moves. At a half, a crowd of them oscillates.
PUSHED_SHARE = 0.45
# Pores that share a centre are taken to be about this far apart, so that they have a way to part.
NUDGE = 1e-3
PIXELS_A_BLOCK = 2**14  # So many are drawn at a time.

Vectors = Float[Array, "d pores"]
Positions = Float[Array, "d positions"]


class _Contacts(NamedTuple):
    """For each pair of pores, a direction in their own axes, and how they lie along it.

    A clearance along any direction proves that two convex shapes are that far apart.
    """

    normals: Float[Array, "d pores pores"]
    distances: Float[Array, "pores pores"]  # Between the centres.
    half_widths: Float[Array, "pores pores"]  # The sum of the two.


class Ellipsoids(NamedTuple):
    """Pores with common axes. Only `pore_count` exist, so one program serves every count.

    Attributes:
        rotation: Its columns are the directions of the axes.
        gap: The distance to keep between pores. Half of it is kept from the faces.
    """

    centres: Vectors
    semi_axes: Vectors
    rotation: Rotation
    gap: Float[Array, ""]
    pore_count: Float[Array, ""]

    @property
    def side(self) -> int:
        """The side of the square or cube."""
        return SIDE[len(self.centres)]

    def exists(self) -> Bool[Array, " pores"]:
        """Whether each pore is one of the first `pore_count`."""
        return jnp.arange(self.centres.shape[1]) < self.pore_count

    def field(self, resolution: int | None = None) -> Field:
        """The field at the pixels, or on a coarser grid of `resolution` a side."""
        dimensions, resolution = len(self.centres), resolution or self.side
        line = (jnp.arange(resolution, dtype=self.centres.dtype) + 0.5) * (self.side / resolution)
        grid = jnp.stack(jnp.meshgrid(*[line] * dimensions, indexing="ij")[::-1])
        pores = jnp.concatenate([small_matmul(self.rotation.T, self.centres), 1 / self.semi_axes])

        def draw(block: Positions) -> Float[Array, " positions"]:
            positions = jnp.matmul(self.rotation.T, block, precision="highest")
            # Only the nearest pore at each position is differentiated. A product with a one-hot
            # matrix picks it, since the derivative of indexing is a slow scatter.
            nearest = _nearest_pore(*jax.lax.stop_gradient((positions, pores, self.pore_count)))
            chosen = jax.nn.one_hot(nearest, pores.shape[1], dtype=pores.dtype, axis=0)
            distance = _signed_distance(positions, jnp.matmul(pores, chosen, precision="highest"))
            return jnp.tanh(distance / SATURATION)

        if grid[0].size <= PIXELS_A_BLOCK:
            return draw(grid.reshape(dimensions, -1)).reshape(grid.shape[1:])
        blocks = grid.reshape(dimensions, -1, PIXELS_A_BLOCK).swapaxes(0, 1)
        # Each block is drawn again for its derivative, so that its intermediates stay in cache.
        return jax.lax.map(jax.checkpoint(draw), blocks).reshape(grid.shape[1:])

    def separated(self, steps: int) -> Ellipsoids:
        """Push overlapping pores apart, and back from the faces."""
        freedom = jax.nn.relu(self._half_interior() - self.half_extents())

        def enclosed(centres: Vectors) -> Vectors:
            return jnp.clip(centres, self.side / 2 - freedom, self.side / 2 + freedom)

        def push(_: int, centres: Vectors) -> Vectors:
            normals, distances, half_widths = self._replace(centres=centres)._contacts()
            moves = PUSHED_SHARE * jax.nn.relu(half_widths + self.gap - distances)
            return enclosed(centres + small_matmul(self.rotation, (moves * normals).sum(2)))

        return self._replace(centres=jax.lax.fori_loop(0, steps, push, enclosed(self.centres)))

    def shrunk_to_fit(self) -> Ellipsoids:
        """Shrink each pore just enough to clear its neighbours and the faces."""
        semi_axes = jnp.minimum(self.fitting_scale(), 1) * self.semi_axes
        return self._replace(semi_axes=jnp.maximum(semi_axes, LEAST_SEMI_AXIS))

    def fitting_scale(self) -> Float[Array, " pores"]:
        """The factor by which each pore could grow; under 1 where it is too large."""
        _, distances, half_widths = self._contacts()
        by_pores = (distances - self.gap) / half_widths
        to_faces = self._half_interior() - jnp.abs(self.centres - self.side / 2)
        scale = jnp.minimum(by_pores.min(1), (to_faces / self.half_extents()).min(0))
        return jnp.where(self.exists(), scale, 1)

    def half_extents(self) -> Vectors:
        """Half of each pore's width along x, y and z."""
        return jnp.sqrt(small_matmul(self.rotation**2, self.semi_axes**2))

    def _half_interior(self) -> Float[Array, ""]:
        """How far from the middle a pore may extend."""
        return self.side / 2 - jnp.maximum(self.gap / 2, LEAST_MARGIN)

    def _contacts(self) -> _Contacts:
        centres = small_matmul(self.rotation.T, self.centres)
        order = jnp.arange(centres.shape[1])
        nudge = np.eye(len(centres))[-1, :, None, None] * NUDGE * (order[:, None] - order + 0.5)
        offsets = centres[:, :, None] - centres[:, None] + nudge.astype(centres.dtype)
        # This is the best direction for two pores of one shape. Near it the clearance is
        # stationary, and the direction's own derivative would make `separated` chaotic.
        normals = offsets / (self.semi_axes[:, :, None] + self.semi_axes[:, None]) ** 2
        normals = jax.lax.stop_gradient(normals * jax.lax.rsqrt(small_sum(normals**2) + 1e-20))
        half_width = jnp.sqrt(small_sum((normals * self.semi_axes[:, :, None]) ** 2))
        is_pair = (order[:, None] != order) & self.exists()[:, None] & self.exists()
        far_apart = 10.0 * self.side
        distances = jnp.where(is_pair, small_sum(normals * offsets), far_apart)
        return _Contacts(normals, distances, half_width + half_width.T)


def semi_axes(shares: Float[Array, " pores"], log_axes: Vectors) -> Vectors:
    """Those of pores that fill these shares of the image. Each one's `log_axes` sum to 0."""
    dimensions = len(log_axes)
    unit_ball = np.pi if dimensions == 2 else 4 * np.pi / 3
    radius = SIDE[dimensions] * (shares / unit_ball) ** (1 / dimensions)
    return jnp.maximum(radius * jnp.exp(log_axes), LEAST_SEMI_AXIS)


def _signed_distance(
    positions: Positions, pore: Float[Array, "2*d #positions"]
) -> Float[Array, " positions"]:
    """The distance outside a pore's surface, to first order there. Its sign is exact.

    It is (r − 1) / |∇r| for r² = ∑ (xᵢ / aᵢ)², and never deeper than the shortest semi-axis.
    `pore` is the centre and one over each semi-axis, in the same axes as `positions`.
    """
    centre, inverse_axes = jnp.split(pore, 2)
    squares = ((positions - centre) * inverse_axes) ** 2
    # The small terms keep the value and its derivative finite at the centre.
    r_squared, slope = small_sum(squares) + 1e-6, small_sum(squares * inverse_axes**2) + 1e-9
    distance = (r_squared - r_squared * jax.lax.rsqrt(r_squared)) * jax.lax.rsqrt(slope)
    return jnp.maximum(distance, -1 / reduce(jnp.maximum, jnp.unstack(inverse_axes)))


def _nearest_pore(
    positions: Positions, pores: Float[Array, "2*d pores"], count: Float[Array, ""]
) -> Int[Array, " positions"]:
    """The index of the pore whose surface is nearest each position."""

    def compare(index: Array, nearest: tuple[Array, Array]) -> tuple[Array, Array]:
        least, chosen = nearest
        distance = _signed_distance(positions, pores[:, index, None])
        return jnp.minimum(distance, least), jnp.where(distance < least, index, chosen)

    start = jnp.full_like(positions[0], jnp.inf), jnp.zeros(positions.shape[1], jnp.int32)
    return jax.lax.fori_loop(jnp.int32(0), count.astype(jnp.int32), compare, start)[1]
