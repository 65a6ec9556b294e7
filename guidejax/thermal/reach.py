"""Which conductivities a model can be asked for: a convex region inside its training data.

All are the conductivities with empty pores, to which `maxwell` carries any request.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from scipy.optimize import LinearConstraint, minimize
from scipy.spatial import ConvexHull, Delaunay

from guidejax.storage.trees import stored_as
from guidejax.thermal.maxwell import OPEN_RANGE, emptied, filled

# This share of the examples is peeled off the hull, since they are too rare to learn from.
OUTLIER_SHARE = 0.02
# The hull is widened by this, so that it has a volume even if the examples lie on a line.
HULL_MARGIN = 1e-3
# Examples whose count of pores is within this share of the one asked for stand in for it.
SIMILAR_COUNT = 0.25
# Fewer than this say too little about what the model can make.
FEWEST_EXAMPLES = 40
_ROUNDING = 1e-9  # A point this far outside a face is on it.


@stored_as("thermal reach")
@dataclass(frozen=True)
class Reach:
    """The corners of a convex polygon, anticlockwise, or of a polyhedron."""

    corners: Float[np.ndarray, "corners d"]

    @classmethod
    def of(cls, values: Float[np.ndarray, "n d"]) -> Reach:
        """The convex hull of the examples, after its outer layers are peeled off."""
        keep = (1 - OUTLIER_SHARE) * len(values)
        while True:
            outer = ConvexHull(values, qhull_options="QJ").vertices
            if len(values) - len(outer) < keep:
                break
            values = np.delete(values, outer, 0)
        steps = HULL_MARGIN * np.eye(values.shape[1])
        points = np.concatenate(values[outer, None] + np.vstack([steps, -steps]))
        return cls(points[ConvexHull(points).vertices])

    def contains(self, values: ArrayLike) -> Bool[np.ndarray, "*batch"]:
        """Whether each point `(..., d)` is within reach."""
        normals, offsets = self._faces
        return np.all(np.asarray(values) @ normals.T <= offsets + _ROUNDING, axis=-1)

    def nearest(self, target: ArrayLike, pore_conductivity: float = 0.0) -> Float[np.ndarray, " d"]:
        """The point whose conductivities, with this second phase, are nearest the target."""
        target, middle = np.asarray(target, float), self.corners.mean(0)
        if pore_conductivity == 1:  # Every shape then has the same conductivities.
            return middle
        with np.errstate(all="ignore"):
            if self.contains(exact := emptied(target, pore_conductivity)):
                return exact
        span = np.abs(filled(middle, pore_conductivity) - 1).mean()
        # The squared distance to a far target is scaled down, or the optimiser would stop short.
        scale = span * max(span, np.abs(filled(middle, pore_conductivity) - target).max())

        def distance(empty: np.ndarray) -> float:
            return np.sum((filled(empty, pore_conductivity) - target) ** 2) / scale

        normals, offsets = self._faces
        inside = LinearConstraint(normals, ub=offsets)
        settings = {"bounds": [OPEN_RANGE] * len(target), "constraints": inside, "tol": 1e-10}
        return minimize(distance, middle, method="SLSQP", **settings).x

    def sample(self, n: int, seed: int = 0) -> Float[np.ndarray, "n d"]:
        """Points spread evenly over the region."""
        rng = np.random.default_rng(seed)
        simplices = self.corners[Delaunay(self.corners).simplices]
        sizes = np.abs(np.linalg.det(simplices[:, 1:] - simplices[:, :1]))
        chosen = simplices[rng.choice(len(sizes), n, p=sizes / sizes.sum())]
        return np.einsum("nc,ncd->nd", rng.dirichlet(np.ones(chosen.shape[1]), n), chosen)

    @cached_property
    def _faces(self) -> tuple[Float[np.ndarray, "faces d"], Float[np.ndarray, " faces"]]:
        """The region is where `normals @ x <= offsets`."""
        equations = ConvexHull(self.corners).equations
        return equations[:, :-1], -equations[:, -1]


@stored_as("thermal coverage")
@dataclass(frozen=True)
class Coverage:
    """The examples that a model of mixed data learnt from. Its reach depends on the request.

    Attributes:
        empty: Their conductivities with empty pores.
    """

    empty: Float[np.ndarray, "n d"]
    pores: Float[np.ndarray, " n"]
    pore_conductivity: Float[np.ndarray, " n"]
    gap: Float[np.ndarray, " n"]

    def reach(self, pores: int, pore_conductivity: float, gap: float) -> Reach:
        """That of the similar examples whose gap is at least as wide."""
        gap = min(gap, self.widest_gap(pores, pore_conductivity))
        rows = self._similar(pores, pore_conductivity) & (self.gap >= gap)
        return Reach.of(self.empty[rows].astype(float))

    def widest_gap(self, pores: int, pore_conductivity: float) -> float:
        """The widest gap between pores for which there are enough examples."""
        gaps = np.sort(self.gap[self._similar(pores, pore_conductivity)])
        return float(gaps[-FEWEST_EXAMPLES:][0])

    def _similar(self, pores: int, pore_conductivity: float) -> Any:
        """The examples of a similar count, whose pores are also a filler, or also are not."""
        rows = np.abs(self.pores - pores) <= SIMILAR_COUNT * pores
        rows &= (self.pore_conductivity > 1) == (pore_conductivity > 1)
        return rows if rows.sum() >= FEWEST_EXAMPLES else np.ones_like(rows)
