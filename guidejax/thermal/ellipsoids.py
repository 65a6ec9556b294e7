"""Parallel ellipses in a square, or ellipsoids in a cube: keeping them apart, and drawing them.

Lengths are in pixels. Vectors have their components x, y, z on the first axis.
"""

from functools import reduce
from itertools import combinations
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from guidejax.thermal.fields import SATURATION, SIDE, Field

MOST_PORES = 16
# These keep pores apart, enclosed and recognisable once they are drawn in pixels.
LEAST_GAP = 3.0
LEAST_MARGIN = 2.0
LEAST_SEMI_AXIS = 2.0
# The share of an overlap by which each of two pores moves. At a half, a crowd of them oscillates.
PUSH = 0.45
BLOCK = 2**14  # Points drawn at a time.

Vectors = Float[Array, "d pores"]
Pairs = Float[Array, "pores pores"]
Rotation = Float[Array, "d d"]
# The logarithm of a pore's shape, a symmetric matrix without trace, as its d − 1 diagonal and
# d (d − 1) / 2 other coordinates. In a plane: log(aspect ratio) × (cos, sin) of twice the angle.
Stretch = Float[Array, " coordinates"]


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

    def exists(self) -> Array:
        """Whether each pore is one of the first `pore_count`."""
        return jnp.arange(self.centres.shape[1]) < self.pore_count

    def field(self, resolution: int | None = None) -> Field:
        """The field at the pixels, or at the centres of `resolution` cells a side."""
        dimensions, cells = len(self.centres), resolution or self.side
        line = (jnp.arange(cells, dtype=self.centres.dtype) + 0.5) * (self.side / cells)
        grid = jnp.stack(jnp.meshgrid(*[line] * dimensions, indexing="ij")[::-1])
        pores = jnp.concatenate([_turn(self.rotation.T, self.centres), 1 / self.semi_axes])

        def draw(block: Float[Array, "d points"]) -> Float[Array, " points"]:
            points = jnp.matmul(self.rotation.T, block, precision="highest")
            # Only the nearest pore at each point is differentiated. A product with a one-hot
            # matrix picks it, since the derivative of indexing is a slow scatter.
            nearest = _nearest(*jax.lax.stop_gradient((points, pores, self.pore_count)))
            chosen = jax.nn.one_hot(nearest, pores.shape[1], dtype=pores.dtype, axis=0)
            distance = _distance(points, jnp.matmul(pores, chosen, precision="highest"))
            return jnp.tanh(distance / SATURATION)

        if grid[0].size <= BLOCK:
            return draw(grid.reshape(dimensions, -1)).reshape(grid.shape[1:])
        blocks = grid.reshape(dimensions, -1, BLOCK).swapaxes(0, 1)
        # Each block is drawn again for its derivative, so that its intermediates stay in cache.
        return jax.lax.map(jax.checkpoint(draw), blocks).reshape(grid.shape[1:])

    def separated(self, steps: int) -> "Ellipsoids":
        """Push overlapping pores apart, and back from the faces."""

        def push(_: int, centres: Vectors) -> Vectors:
            normals, distances, widths = self._replace(centres=centres)._contacts()
            overlaps = PUSH * jax.nn.relu(widths + self.gap - distances)
            return enclose(centres + _turn(self.rotation, (overlaps * normals).sum(2)))

        def enclose(centres: Vectors) -> Vectors:
            return jnp.clip(centres, self.side / 2 - play, self.side / 2 + play)

        play = jax.nn.relu(self._half_interior() - self.extents())
        return self._replace(centres=jax.lax.fori_loop(0, steps, push, enclose(self.centres)))

    def shrunk_to_fit(self) -> "Ellipsoids":
        """Shrink each pore just enough to clear its neighbours and the faces."""
        semi_axes = jnp.minimum(self.room(), 1) * self.semi_axes
        return self._replace(semi_axes=jnp.maximum(semi_axes, LEAST_SEMI_AXIS))

    def room(self) -> Float[Array, " pores"]:
        """The factor by which each pore could grow; under 1 where it is too large."""
        _, distances, widths = self._contacts()
        to_faces = (self._half_interior() - jnp.abs(self.centres - self.side / 2)) / self.extents()
        room = jnp.minimum(((distances - self.gap) / widths).min(1), to_faces.min(0))
        return jnp.where(self.exists(), room, 1)

    def extents(self) -> Vectors:
        """Half of each pore's width along x, y and z."""
        return jnp.sqrt(_turn(self.rotation**2, self.semi_axes**2))

    def _half_interior(self) -> Float[Array, ""]:
        return self.side / 2 - jnp.maximum(self.gap / 2, LEAST_MARGIN)

    def _contacts(self) -> tuple[Float[Array, "d pores pores"], Pairs, Pairs]:
        """For each pair a direction, and along it the centres' distance and the two half-widths.

        The direction is in the pores' own axes. Clearance along any direction proves that two
        convex shapes are that far apart.
        """
        centres, order = _turn(self.rotation.T, self.centres), jnp.arange(self.centres.shape[1])
        # Pores that share a centre part along their last axis.
        nudge = np.eye(len(centres))[-1, :, None, None] * 1e-3 * (order[:, None] - order + 0.5)
        offsets = centres[:, :, None] - centres[:, None] + nudge.astype(centres.dtype)
        normals = offsets / (self.semi_axes[:, :, None] + self.semi_axes[:, None]) ** 2
        # Near the best direction the clearance is stationary, and the direction's own derivative
        # would make `separated` chaotic.
        normals = jax.lax.stop_gradient(normals * jax.lax.rsqrt(_total(normals**2) + 1e-20))
        width = jnp.sqrt(_total((normals * self.semi_axes[:, :, None]) ** 2))
        is_pair = (order[:, None] != order) & self.exists()[:, None] & self.exists()
        far = 10.0 * self.side
        return normals, jnp.where(is_pair, _total(normals * offsets), far), width + width.T


def semi_axes(shares: Float[Array, " pores"], log_axes: Vectors) -> Vectors:
    """Of pores that fill these shares of the square or cube. Each one's `log_axes` sum to 0."""
    dimensions = len(log_axes)
    unit_ball = np.pi if dimensions == 2 else 4 * np.pi / 3
    radius = SIDE[dimensions] * (shares / unit_ball) ** (1 / dimensions)
    return jnp.maximum(radius * jnp.exp(log_axes), LEAST_SEMI_AXIS)


def stretch_basis(dimensions: int) -> Float[np.ndarray, "coordinates d d"]:
    """Orthogonal matrices of equal norm for a `Stretch`: the diagonal ones, then the tilts."""
    diagonals = [[1, -1]] if dimensions == 2 else [[1, -1, 0], np.array([1, 1, -2]) / np.sqrt(3)]
    tilts = [np.outer(a, b) + np.outer(b, a) for a, b in combinations(np.eye(dimensions), 2)]
    return np.array([*map(np.diag, diagonals), *tilts], np.float32)


def principal_stretches(stretch: Stretch, dimensions: int) -> tuple[Float[Array, " d"], Rotation]:
    """The logarithms of the semi-axes of a pore of unit radius, and their directions.

    Jacobi's rotations find them, since LAPACK can deadlock inside a batched gradient. One is exact
    in a plane, and in space a little error only gives a slightly different pore.
    """
    identity = np.eye(dimensions, dtype=np.float32)
    planes = np.array(list(combinations(identity, 2)) * (1 if dimensions == 2 else 2))

    def rotate(state: tuple[Array, Rotation], plane: Array) -> tuple[tuple[Array, Rotation], None]:
        matrix, rotation = state
        a, b = plane[:, :, None]
        in_plane, quarter_turn = a * a.T + b * b.T, b * a.T - a * b.T
        coupling = jnp.sum(matrix * (a * b.T + b * a.T))
        angle = jnp.arctan2(coupling, jnp.sum(matrix * (a * a.T - b * b.T)) + 1e-9) / 2
        turn = identity + (jnp.cos(angle) - 1) * in_plane + jnp.sin(angle) * quarter_turn
        return (_turn(turn.T, _turn(matrix, turn)), _turn(rotation, turn)), None

    matrix = _total(stretch[:, None, None] * stretch_basis(dimensions)) / 2
    start = matrix, jnp.eye(dimensions, dtype=matrix.dtype)
    (matrix, rotation), _ = jax.lax.scan(rotate, start, jnp.asarray(planes))
    return jnp.sum(matrix * identity, 0), rotation


def _distance(points: Array, pore: Array) -> Array:
    """The signed distance to a pore's wall, to first order there. Its sign is exact.

    `pore` is the centre and one over each semi-axis, in the same axes as `points`.
    """
    centre, inverse_axes = jnp.split(pore, 2)
    squares = ((points - centre) * inverse_axes) ** 2
    level, slope = _total(squares) + 1e-6, _total(squares * inverse_axes**2) + 1e-9
    distance = (level - level * jax.lax.rsqrt(level)) * jax.lax.rsqrt(slope)
    return jnp.maximum(distance, -1 / reduce(jnp.maximum, jnp.unstack(inverse_axes)))


def _nearest(points: Array, pores: Array, count: Array) -> Array:
    """The index of the pore whose wall is nearest each point."""

    def compare(index: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        distance = _distance(points, pores[:, index, None])
        return jnp.minimum(distance, best[0]), jnp.where(distance < best[0], index, best[1])

    start = jnp.full_like(points[0], jnp.inf), jnp.zeros(points.shape[1], jnp.int32)
    return jax.lax.fori_loop(jnp.int32(0), count.astype(jnp.int32), compare, start)[1]


def _turn(matrix: Rotation, vectors: Float[Array, "d n"]) -> Float[Array, "d n"]:
    return _total(matrix.T[:, :, None] * vectors[:, None])


def _total(components: Array) -> Array:
    """The sum over a short first axis. XLA fuses plain additions, but not a reduction."""
    return reduce(jnp.add, jnp.unstack(components))
