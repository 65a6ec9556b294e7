"""The specimen's geometry: a rectangle tiled by polygonal grains."""

import json
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree, Voronoi

from guidejax.errors import InputError, require_count
from guidejax.storage.files import FilePath

MOST_GRAINS = 5_000
MOST_CORNERS = 64
# Points closer than this share of the specimen's size are one point.
_COINCIDENT = 1e-6
_SAME_CORNER = 1e-9  # As a share of its grain's size.
# In µm. A side beyond these is far likelier to be in another unit than to be meant.
_SHORTEST_SIDE, _LONGEST_SIDE = 1e-3, 100
_LLOYD_STEPS = 30


class Specimen:
    """A rectangle tiled by polygonal grains. Its bottom edge is held and its top edge pulled.

    Args:
        vertices: `(v, 2)` points in µm.
        grains: For each grain, the 0-based indices of its corners, in order around it.
            Neighbours meet corner to corner.

    Attributes:
        interfaces: `(m, 2)`, the end vertices of each side that two grains share.
        neighbours: `(m, 2)`, the grains on the left and on the right of each interface.
        on_bottom, on_top: Which grains have a side on that edge.
    """

    def __init__(self, vertices: ArrayLike, grains: Iterable[Sequence[int]]) -> None:
        self.vertices = _checked_vertices(vertices)
        grains = list(grains) if isinstance(grains, Iterable) else []
        require_count("The number of grains", len(grains), 2, MOST_GRAINS)
        self.grains = tuple(self._anticlockwise(*numbered) for numbered in enumerate(grains))
        corners = self.vertices[np.concatenate(self.grains)]
        self.origin, self.size = corners.min(0), np.ptp(corners, axis=0)
        if not (self.size.min() >= _SHORTEST_SIDE and self.size.max() <= _LONGEST_SIDE):
            raise InputError(
                f"The specimen measures {self.size[0]:g} by {self.size[1]:g}. "
                f"Give vertices in µm, for sides from {_SHORTEST_SIDE} to {_LONGEST_SIDE} µm."
            )

        owner = self._sides()
        shared = [side for side in owner if side[0] < side[1] and side[::-1] in owner]
        self.interfaces = np.array(shared, int).reshape(-1, 2)
        self.neighbours = np.array([(owner[a, b], owner[b, a]) for a, b in shared], int)
        self.on_bottom, self.on_top = self._gripped(
            {side: grain for side, grain in owner.items() if side[::-1] not in owner}
        )

    def __repr__(self) -> str:
        return f"Specimen({self.describe()})"

    def describe(self) -> str:
        """Its counts of grains and interfaces, and its size."""
        return (
            f"{len(self.grains)} grains, {len(self.interfaces)} interfaces, "
            f"{self.size[0]:g} × {self.size[1]:g} µm"
        )

    @staticmethod
    @cache
    def default() -> Specimen:
        """The 1 µm square of 144 grains behind `nacre.dataset` and the shipped models."""
        # Stored, because random streams and Qhull's ordering may change between versions.
        return Specimen.read(Path(__file__).with_name("specimen.json"))

    @staticmethod
    def read(path: FilePath) -> Specimen:
        """A specimen from a JSON file, `{"vertices": [[x, y], ...], "grains": [...]}`."""
        try:
            stored = json.loads(Path(path).read_bytes())
            if not isinstance(stored, dict) or not {"vertices", "grains"} <= stored.keys():
                raise InputError('It must be a JSON object with "vertices" and "grains".')
            return Specimen(stored["vertices"], stored["grains"])
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read a specimen from {path}: {error}") from None

    @staticmethod
    def voronoi(grains: int = 144, seed: int = 0) -> Specimen:
        """A 1 µm square of random Voronoi cells, evened out by Lloyd's algorithm."""
        require_count("grains", grains, 9, MOST_GRAINS)
        require_count("seed", seed, 0)
        sites = np.random.default_rng(seed).random((grains, 2))
        for _ in range(_LLOYD_STEPS):
            vertices, cells = _cells(sites)
            sites = np.array([_centroid(vertices[cell]) for cell in cells])
        vertices, cells = _cells(sites)
        used = np.unique(np.concatenate(cells))
        vertices = vertices[used].round(6).clip(0, 1) + 0.0  # Adding 0 turns −0 into 0.
        return Specimen(vertices, [np.searchsorted(used, cell).tolist() for cell in cells])

    @property
    def centroids(self) -> Float[np.ndarray, "grains 2"]:
        """Each grain's centre of area, in µm."""
        return np.array([_centroid(self.vertices[grain]) for grain in self.grains])

    def _anticlockwise(self, number: int, grain: Sequence[int]) -> Int[np.ndarray, " corners"]:
        corners = list(grain) if isinstance(grain, Iterable) else []
        require_count(f"The number of corners of grain {number}", len(corners), 3, MOST_CORNERS)
        corners = [int(c) if isinstance(c, float) and c % 1 == 0 else c for c in corners]
        for corner in corners:
            require_count(f"A vertex index of grain {number}", corner, 0, len(self.vertices) - 1)
        points = self.vertices[corners]
        extent = np.ptp(points, axis=0).max()
        if KDTree(points).query_pairs(_SAME_CORNER * extent):
            raise InputError(f"Grain {number} has the same corner twice. List each one once.")
        area = triangle_areas(points - points[0]).sum()
        if abs(area) <= _COINCIDENT * extent**2:
            raise InputError(f"Grain {number} has no area. List its corners in order around it.")
        return np.array(corners if area > 0 else corners[::-1])

    def _sides(self) -> dict[tuple[int, int], int]:
        """The grain on the left of each directed side."""
        owner: dict[tuple[int, int], int] = {}
        for number, grain in enumerate(self.grains):
            for side in zip(grain.tolist(), np.roll(grain, -1).tolist(), strict=True):
                if owner.setdefault(side, number) != number:
                    raise InputError(f"Grains {owner[side]} and {number} overlap.")
        return owner

    def _gripped(self, outer: dict[tuple[int, int], int]) -> Bool[np.ndarray, "2 grains"]:
        """Check that the unshared sides outline the rectangle; find the grains in each grip."""
        sides, owners = np.array(list(outer)), np.array(list(outer.values()))
        ends = (self.vertices[sides] - self.origin) / self.size
        low, high = (ends < _COINCIDENT).all(1), (ends > 1 - _COINCIDENT).all(1)
        for stray in np.flatnonzero(~(low | high).any(1))[:1]:
            raise InputError(
                f"The side of grain {owners[stray]} from vertex {sides[stray, 0]} to "
                f"{sides[stray, 1]} has no neighbour and is not on the outline. Grains must tile "
                "a rectangle, and neighbours must use the same vertex indices."
            )
        count = len(self.grains)
        gripped = np.array([np.isin(range(count), owners[edge[:, 1]]) for edge in (low, high)])
        for spanning in np.flatnonzero(gripped.all(0))[:1]:
            raise InputError(
                f"Grain {spanning} reaches from the bottom edge to the top, so no crack can "
                "cross the specimen. Split it."
            )
        links = coo_array((np.ones(len(self.neighbours)), self.neighbours.T), (count, count))
        if connected_components(links, directed=False)[0] > 1:
            raise InputError("The grains cover the rectangle more than once.")
        return gripped


def triangle_areas(corners: Float[np.ndarray, "corners 2"]) -> Float[np.ndarray, " corners"]:
    """The signed area between the origin and each side of a polygon."""
    following = np.roll(corners, -1, axis=0)
    return (corners[:, 0] * following[:, 1] - corners[:, 1] * following[:, 0]) / 2


def _centroid(corners: Float[np.ndarray, "corners 2"]) -> Float[np.ndarray, " 2"]:
    areas = triangle_areas(corners)
    return areas @ (corners + np.roll(corners, -1, axis=0)) / (3 * areas.sum())


def _checked_vertices(vertices: ArrayLike) -> Float[np.ndarray, "vertices 2"]:
    try:
        points = np.array(vertices, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"vertices must be pairs of numbers (x, y): {error}") from error
    if points.ndim != 2 or points.shape[1] != 2 or not np.isfinite(points).all():
        raise InputError("vertices must be pairs of finite numbers (x, y), in µm.")
    points.flags.writeable = False
    return points


def _cells(sites: Float[np.ndarray, "grains 2"]) -> tuple[np.ndarray, list[list[int]]]:
    """Voronoi cells in the unit square. Mirroring the sites makes its edges cell boundaries."""
    mirrored = [
        np.where(across, 2 * edge - sites, sites) for across in np.eye(2) for edge in (0, 1)
    ]
    diagram = Voronoi(np.concatenate([sites, *mirrored]))
    return diagram.vertices, [diagram.regions[i] for i in diagram.point_region[: len(sites)]]
