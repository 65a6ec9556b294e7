"""A pore's shape and direction as a few unconstrained numbers.

An ellipsoid of unit radius is exp(S) applied to the unit ball, for a symmetric matrix S without
trace. A `Stretch` holds the coordinates of 2 S: d − 1 on the diagonal, then d (d − 1) / 2 *tilts*.
In a plane, that is log(aspect ratio) × (cos, sin) of twice the angle.
"""

from functools import reduce
from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Rotation = Float[Array, "d d"]
Stretch = Float[Array, " coordinates"]

# By dimensions. One sweep is exact in a plane. In space, the error of two hardly alters a pore.
JACOBI_SWEEPS = {2: 1, 3: 2}
_OFF_ZERO = 1e-9  # Keeps the angle's derivative finite for a round pore.


def stretch_basis(dimensions: int) -> Float[np.ndarray, "coordinates d d"]:
    """Orthogonal matrices of equal norm for a `Stretch`: the diagonal ones, then the tilts."""
    diagonals = np.array([[1, -1]] if dimensions == 2 else [[1, -1, 0], [1, 1, -2]], float)
    diagonals[1:] /= np.sqrt(3)
    tilts = [np.outer(a, b) + np.outer(b, a) for a, b in combinations(np.eye(dimensions), 2)]
    return np.array([*map(np.diag, diagonals), *tilts], np.float32)


def principal_stretches(stretch: Stretch, dimensions: int) -> tuple[Float[Array, " d"], Rotation]:
    """The eigenvalues and eigenvectors of S: the logarithms of the semi-axes, and their directions.

    Jacobi's rotations find them, since LAPACK can deadlock inside a batched gradient.
    """
    identity = np.eye(dimensions, dtype=np.float32)
    planes = np.array(list(combinations(identity, 2)) * JACOBI_SWEEPS[dimensions])

    def rotate(state: tuple[Array, Rotation], plane: Array) -> tuple[tuple[Array, Rotation], None]:
        """Turn in the plane of the axes a and b so that the matrix's entry (a, b) vanishes."""
        matrix, rotation = state
        a, b = plane[:, :, None]
        in_plane, quarter_turn = a * a.T + b * b.T, b * a.T - a * b.T
        coupling = jnp.sum(matrix * (a * b.T + b * a.T))
        angle = jnp.arctan2(coupling, jnp.sum(matrix * (a * a.T - b * b.T)) + _OFF_ZERO) / 2
        turn = (jnp.cos(angle) - 1) * in_plane + identity + jnp.sin(angle) * quarter_turn
        turned = small_matmul(turn.T, small_matmul(matrix, turn))
        return (turned, small_matmul(rotation, turn)), None

    matrix = small_sum(stretch[:, None, None] * stretch_basis(dimensions)) / 2
    start = matrix, jnp.eye(dimensions, dtype=matrix.dtype)
    (matrix, rotation), _ = jax.lax.scan(rotate, start, jnp.asarray(planes))
    return jnp.sum(matrix * identity, 0), rotation


def semi_axis_exponent(dimensions: int) -> float:
    """Near a round pore, a depolarising factor goes as its semi-axis to minus this power."""
    return 2 * dimensions / (dimensions + 2)


def small_matmul(matrix: Float[Array, "d d"], vectors: Float[Array, "d n"]) -> Float[Array, "d n"]:
    """`matrix @ vectors`, in operations that XLA fuses with their neighbours."""
    return small_sum(matrix.T[:, :, None] * vectors[:, None])


def small_sum(components: Array) -> Array:
    """The sum over a short first axis. XLA fuses plain additions, but not a reduction."""
    return reduce(jnp.add, jnp.unstack(components))
