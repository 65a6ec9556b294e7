"""The surfaces of a volume's pores as triangles, and the STL file of its solid."""

from itertools import product
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial import ConvexHull
from skimage.measure import marching_cubes

Triangles = Float[np.ndarray, "triangles 3 3"]

_STL_HEADER_BYTES = 80
_STL_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])


def pore_surfaces(solid: Float[np.ndarray, "z y x"]) -> Triangles:
    """The surface where the share of solid is a half, as x, y, z in voxels. It faces the pores."""
    if solid.min() >= 0.5:
        return np.empty((0, 3, 3))
    corners, faces, *_ = marching_cubes(
        solid.T.astype(np.float32), 0.5, gradient_direction="ascent"
    )
    return corners[faces] + 0.5  # A voxel's centre lies half a voxel in.


def write_stl(path: Path, solid: Bool[np.ndarray, "z y x"]) -> None:
    """Write a volume whose pores are enclosed as a binary STL: a box with cavities, in voxels."""
    triangles = np.concatenate([_box(solid.shape[::-1]), pore_surfaces(solid)])
    facets = np.zeros(len(triangles), _STL_FACET)
    facets["normal"], facets["corners"] = _normals(triangles), triangles
    header = b"guidejax microstructure, in voxels".ljust(_STL_HEADER_BYTES)
    path.write_bytes(header + len(facets).to_bytes(4, "little") + facets.tobytes())


def _box(sides: tuple[int, ...]) -> Triangles:
    """The outside of a box with a corner at the origin."""
    hull = ConvexHull(list(product(*((0, side) for side in sides))))
    triangles = hull.points[hull.simplices]
    faces_out = np.sum(_normals(triangles) * hull.equations[:, :3], 1) > 0
    return np.where(faces_out[:, None, None], triangles, triangles[:, ::-1])


def _normals(triangles: Triangles) -> Float[np.ndarray, "triangles 3"]:
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)
