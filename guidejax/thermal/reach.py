"""Which pairs (kx, ky) a model can be asked for: a convex polygon inside its training data."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from scipy.spatial import ConvexHull

_OUTLIERS = 0.02
# Gives a polygon even where the pairs lie on a line.
_DIAMOND = 1e-3 * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])


@dataclass(frozen=True)
class Reach:
    """The polygon's corners, anticlockwise."""

    corners: Float[np.ndarray, "corners 2"]

    @classmethod
    def of(cls, pairs: Float[np.ndarray, "n 2"]) -> "Reach":
        """The convex hull, less its outer layers, where examples are too rare to learn from."""
        points = (pairs[:, None] + _DIAMOND).reshape(-1, 2)
        keep = (1 - _OUTLIERS) * len(points)
        while True:
            outer = ConvexHull(points).vertices
            if len(points) - len(outer) < keep:
                return cls(points[outer])
            points = np.delete(points, outer, 0)

    def contains(self, pairs: ArrayLike) -> Bool[np.ndarray, "*batch"]:
        """Whether each pair `(..., 2)` is within reach."""
        offsets, edges = np.asarray(pairs)[..., None, :] - self.corners, self._edges()
        return np.all(edges[:, 0] * offsets[..., 1] >= edges[:, 1] * offsets[..., 0], -1)

    def nearest(self, pair: ArrayLike) -> Float[np.ndarray, " 2"]:
        """The nearest pair within reach, at three decimals so that it can be typed back in."""
        pair, edges = np.asarray(pair, float), self._edges()
        if self.contains(pair):
            return pair
        along = np.sum((pair - self.corners) * edges, 1) / np.sum(edges**2, 1)
        feet = self.corners + np.clip(along, 0, 1)[:, None] * edges
        foot = feet[np.linalg.norm(feet - pair, axis=1).argmin()]
        around = np.round(foot + np.mgrid[-9:10, -9:10].reshape(2, -1).T / 1000, 3)
        inside = around[self.contains(around)]
        return inside[np.linalg.norm(inside - foot, axis=1).argmin()] if len(inside) else foot

    def sample(self, n: int, seed: int = 0) -> Float[np.ndarray, "n 2"]:
        """Pairs spread evenly over the polygon."""
        rng = np.random.default_rng(seed)
        spokes = self.corners[1:] - self.corners[0]
        sides = np.stack([spokes[:-1], spokes[1:]], 1)
        areas = np.abs(np.linalg.det(sides))
        triangles = sides[rng.choice(len(sides), n, p=areas / areas.sum())]
        shares = rng.dirichlet(np.ones(3), n)[:, :2]
        return self.corners[0] + np.einsum("ns,nsk->nk", shares, triangles)

    def _edges(self) -> Float[np.ndarray, "corners 2"]:
        return np.roll(self.corners, -1, 0) - self.corners
