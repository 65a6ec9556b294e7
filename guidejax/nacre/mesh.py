"""A specimen as arrays: a quadratic displacement field a grain, three Gauss points an interface.

A grain's displacement is a rigid lift, which follows the applied strain, plus twelve modes of
deformation. Lengths are in µm, displacements in nm, strain in % and energies in MPa·% (per unit
volume).
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.linalg import eigh

from guidejax.nacre.specimen import Specimen, triangle_areas

GRAIN_MODULUS = 100_000.0  # MPa.
POISSON_RATIO = 0.28
MONOMIALS = 6  # 1, x, x², y, xy and y². The first three are those that move a gripped edge.
MODES = 2 * MONOMIALS
GAUSS_POINTS = 3

_NM_PER_UM = 1e3
_PLANE_STRESS = (GRAIN_MODULUS / (1 - POISSON_RATIO**2)) * np.array(
    [[1, POISSON_RATIO, 0], [POISSON_RATIO, 1, 0], [0, 0, (1 - POISSON_RATIO) / 2]]
)


class Mesh(NamedTuple):
    """What the solver needs of a specimen. Axes of length 2 are (opening, sliding).

    Attributes:
        stiffness: Each mode's elastic stiffness. Modes are orthogonal in it.
        contact: Each mode's stiffness against interfaces of 1 MPa/nm; orthogonal in it too.
        shapes: What each mode adds to the separations on its grain's sides, as (side, 2, point).
        loads: The force on each mode from the tractions there: `shapes` weighted and transposed.
        sides: The interface on each side of each grain; spare sides have zero shapes.
        faces: The two (grain, side) pairs of each interface, as flat indices.
        lift: The separations that the rigid lift gives at 1% strain.
        weights: The quadrature weights.
    """

    stiffness: Float[Array, "grains modes 1"]
    contact: Float[Array, "grains modes 1"]
    shapes: Float[Array, "grains components modes"]
    loads: Float[Array, "grains modes components"]
    sides: Int[Array, "grains sides"]
    faces: Int[Array, "2 interfaces"]
    lift: Float[Array, "interfaces 2 1 1"]
    weights: Float[Array, "interfaces points 1"]

    def separation(
        self, displacement: Float[Array, "grains modes laws"], strain: Float[Array, " laws"]
    ) -> Float[Array, "interfaces 2 points laws"]:
        """The opening and sliding at each Gauss point."""
        moved = jnp.matmul(self.shapes, displacement, precision="highest")
        moved = moved.reshape(self.sides.size, 2, GAUSS_POINTS, -1)
        return _rows(moved, self.faces[0]) + _rows(moved, self.faces[1]) + self.lift * strain

    def force(
        self,
        displacement: Float[Array, "grains modes laws"],
        traction: Float[Array, "interfaces 2 points laws"],
    ) -> Float[Array, "grains modes laws"]:
        """The restoring force on each mode, which is zero at equilibrium."""
        # Each grain gathers from its sides, which is far quicker than scattering from interfaces.
        gathered = _rows(traction, self.sides).reshape(*self.shapes.shape[:2], -1)
        return jnp.matmul(self.loads, gathered, precision="highest") + self.stiffness * displacement


class _Quadrature(NamedTuple):
    """Each interface's axes (normal, tangent), its Gauss points and their weights."""

    frames: Float[np.ndarray, "interfaces 2 2"]
    points: Float[np.ndarray, "interfaces points 2"]
    weights: Float[np.ndarray, "interfaces points"]


def discretise(specimen: Specimen) -> Mesh:
    """Build the mesh, in single precision."""
    quadrature, anchors = _quadrature(specimen), _anchors(specimen)
    count, most_sides = len(anchors), np.bincount(specimen.neighbours.ravel()).max()
    # A mode that a grip holds keeps these values, so it has a mass and never moves.
    stiffness, contact = np.ones((count, MODES)), np.zeros((count, MODES))
    shapes = np.zeros((count, most_sides, 2, GAUSS_POINTS, MODES))
    sides, faces = np.zeros((count, most_sides), int), np.zeros((2, len(quadrature.points)), int)
    for grain, anchor in enumerate(anchors):
        own, hand = np.nonzero(specimen.neighbours == grain)  # Left is 0, and right is 1.
        sides[grain, : len(own)] = own
        faces[hand, own] = grain * most_sides + np.arange(len(own))
        around = _Quadrature(*(values[own] for values in quadrature))
        own_stiffness, own_contact, own_shapes = _modes(specimen, grain, anchor, around, hand)
        free = slice(len(own_stiffness))
        stiffness[grain, free], contact[grain, free] = own_stiffness, own_contact
        shapes[grain, : len(own), ..., free] = own_shapes

    frames, _, weights = quadrature
    rise = np.diff(anchors[specimen.neighbours, 1]) * _NM_PER_UM / 100
    arrays = (
        stiffness[..., None],
        contact[..., None],
        shapes.reshape(count, -1, MODES),
        (shapes * weights[sides][:, :, None, :, None]).reshape(count, -1, MODES).mT,
        sides,
        faces,
        (frames[..., 1] * rise)[..., None, None],
        weights[..., None],
    )
    return Mesh._make(jnp.asarray(a, np.float32 if a.dtype == float else np.int32) for a in arrays)


def _per_volume(specimen: Specimen) -> float:
    """The factor that turns an energy into MPa·% for the whole specimen."""
    return 100 / (_NM_PER_UM * specimen.size.prod())


def _quadrature(specimen: Specimen) -> _Quadrature:
    start, end = specimen.vertices[specimen.interfaces.T]
    lengths = np.linalg.norm(end - start, axis=1)
    tangents = (end - start) / lengths[:, None]
    frames = np.stack([tangents[:, ::-1] * (1, -1), tangents], axis=1)
    nodes, weights = np.polynomial.legendre.leggauss(GAUSS_POINTS)
    points = start[:, None] + (nodes[:, None] + 1) / 2 * (end - start)[:, None]
    return _Quadrature(frames, points, _per_volume(specimen) * lengths[:, None] * weights / 2)


def _anchors(specimen: Specimen) -> Float[np.ndarray, "grains 2"]:
    """The origin of each grain's polynomials: its centroid, or for a gripped grain the grip.

    Dropping 1, x and x² then holds a gripped edge exactly.
    """
    anchors = specimen.centroids
    anchors[specimen.on_bottom, 1] = specimen.origin[1]
    anchors[specimen.on_top, 1] = specimen.origin[1] + specimen.size[1]
    return anchors


def _modes(
    specimen: Specimen,
    grain: int,
    anchor: Float[np.ndarray, " 2"],
    around: _Quadrature,
    hand: Int[np.ndarray, " sides"],
) -> tuple[np.ndarray, np.ndarray, Float[np.ndarray, "sides 2 points free"]]:
    """One grain's `stiffness`, `contact` and `shapes`, for the modes that no grip holds.

    The modes are the generalised eigenvectors of the elastic and the contact stiffness, so that
    both are diagonal.
    """
    outline = specimen.vertices[specimen.grains[grain]] - anchor
    scale = np.abs(outline).max(0)
    values = _monomials((around.points - anchor) / scale)
    basis = np.einsum("s,scx,spm->scpxm", 2.0 * hand - 1, around.frames, values)
    is_gripped = specimen.on_bottom[grain] or specimen.on_top[grain]
    free = np.flatnonzero(np.tile(np.arange(MONOMIALS) >= (3 if is_gripped else 0), 2))
    basis = basis.reshape(len(hand), 2, GAUSS_POINTS, MODES)[..., free]
    elastic = _per_volume(specimen) * _elastic_stiffness(outline, scale)[np.ix_(free, free)]
    contact = np.einsum("sp,scpi,scpj->ij", around.weights, basis, basis)
    # Either matrix alone can be singular; their sum cannot.
    balance = np.trace(elastic) / np.trace(contact)
    elastic_shares, modes = eigh(elastic, elastic + balance * contact)
    elastic_shares = elastic_shares.clip(0, 1)
    return elastic_shares, (1 - elastic_shares) / balance, basis @ modes


def _rows(array: Array, indices: Int[Array, "..."]) -> Array:
    """`array[indices]`, without the checks of bounds that would slow every step."""
    return array.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _monomials(points: Float[np.ndarray, "... 2"]) -> Float[np.ndarray, "... 6"]:
    x, y = np.moveaxis(points, -1, 0)
    return np.stack([np.ones_like(x), x, x * x, y, x * y, y * y], axis=-1)


def _elastic_stiffness(
    outline: Float[np.ndarray, "corners 2"], scale: Float[np.ndarray, " 2"]
) -> Float[np.ndarray, "modes modes"]:
    """A polygon's stiffness, by the midpoint rule on a fan of triangles, which is exact here."""
    following = np.roll(outline, -1, axis=0)
    x, y = (np.concatenate([outline, following, outline + following]) / (2 * scale)).T
    weights = np.tile(triangle_areas(outline) / 3, 3)
    zero, one = np.zeros_like(x), np.ones_like(x)
    by_x = np.stack([zero, one, 2 * x, zero, y, zero], axis=1) / scale[0]
    by_y = np.stack([zero, zero, zero, one, x, 2 * y], axis=1) / scale[1]
    strains = np.stack(
        [np.hstack([by_x, 0 * by_x]), np.hstack([0 * by_y, by_y]), np.hstack([by_y, by_x])], axis=1
    )
    return np.einsum("p,pai,pbj,ab->ij", weights, strains, strains, _PLANE_STRESS) / _NM_PER_UM
