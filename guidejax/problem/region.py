"""Whether a design lies in a space, and how far outside if not.

Designs here are offsets from the space's origin. The same code serves NumPy, in float64 on the
host, and JAX.
"""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float

from guidejax.problem import constraints
from guidejax.problem.arrays import Values, namespace
from guidejax.problem.constraints import ROUNDING, Clause
from guidejax.problem.domain import Domain, nearness_weights
from guidejax.problem.language import label_codes, variables
from guidejax.problem.parameters import Integer, is_log

FAR_ORIGIN = 100  # In ranges. From here on, float32 keeps too few digits of origin plus offset.


class Neighbourhood(eqx.Module):
    """The designs within `radius` of a run."""

    anchors: Float[Values, "m d"]
    weights: Float[Values, " d"]
    radius: Float[Values, ""]

    def excess(self, scaled: Float[Values, "*n d"]) -> Float[Values, "*n"]:
        xp = namespace(scaled)
        # Beyond the runs' ranges it is the bounds that decide.
        points = xp.clip(scaled * self.weights, self.anchors.min(0), self.anchors.max(0))
        across = (self.anchors**2).sum(-1) - 2 * points @ self.anchors.T
        squared = across.min(-1) + (points**2).sum(-1)
        return xp.maximum(squared / self.radius**2 - 1, 0)


class Region(eqx.Module):
    """A space's ranges, constraints and neighbourhood, as arrays."""

    origin: Float[Values, " d"]
    starts: Float[Values, "d pieces"]
    ends: Float[Values, "d pieces"]
    unit: Float[Values, " d"]
    whole: Bool[Values, " d"]
    log: Bool[Values, " d"]
    scales: Float[Values, " clauses"]
    neighbourhood: Neighbourhood | None
    clauses: tuple[Clause, ...] = eqx.field(static=True)
    bases: tuple[float, ...] = eqx.field(static=True)  # The far origins in constraints, or 0.
    codes: tuple[tuple[int, ...], ...] = eqx.field(static=True)

    def __init__(self, space: Domain):
        kinds = list(space.parameters.values())
        count = max(len(kind.pieces) for kind in kinds)
        pieces = np.array([(kind.pieces + kind.pieces[-1:] * count)[:count] for kind in kinds])
        self.origin = space.origin
        self.starts, self.ends = np.moveaxis(pieces - self.origin[:, None, None], -1, 0)
        span, size = np.ptp(pieces, axis=(1, 2)), abs(pieces).max((1, 2))
        self.unit = np.where(span > 0, span, np.where(size > 0, size, 1.0))
        self.whole = np.array([isinstance(kind, Integer) for kind in kinds])
        self.log = np.array([is_log(kind) for kind in kinds])
        self.clauses = tuple(space.clauses())
        shared = label_codes(list(space.labels.values()))
        self.codes = tuple(tuple(shared[x] for x in ls or ()) for ls in space.labels.values())
        named = [i for clause in self.clauses for i in variables(clause.node)]
        far = np.isin(np.arange(len(kinds)), named) & (abs(self.origin) > FAR_ORIGIN * self.unit)
        self.bases = tuple((self.origin * far).tolist())
        misses = [1e-30 * miss for miss in self._misses(self.probes(), [1e-30] * len(self.clauses))]
        real = [miss[miss > 1e-25] for miss in misses]
        self.scales = np.array([np.median(miss) if miss.size else 1.0 for miss in real])
        self.neighbourhood = None
        if space.inferred and space.inferred.anchors is not None:
            anchors = self.scaled(space.inferred.anchors - self.origin)
            weights = nearness_weights(kinds, space.inferred.anchors)
            radius = np.asarray(space.inferred.radius)
            self.neighbourhood = Neighbourhood(anchors * weights, weights, radius)

    def probes(self) -> Float[np.ndarray, "n d"]:
        """Fixed points all over the bounding box."""
        shares = np.random.default_rng(0).random((256, len(self.origin)))
        low, high = self.scaled(self.starts[:, 0]), self.scaled(self.ends[:, -1])
        scaled = low + shares * (high - low)
        return np.where(self.log, np.exp(scaled * self.log), scaled)

    def scaled(self, offsets: Float[Values, "*n d"]) -> Float[Values, "*n d"]:
        """Offsets with the logarithm taken where the parameter asks for it."""
        xp = namespace(offsets)
        return xp.where(self.log, xp.log(xp.where(self.log & (offsets > 0), offsets, 1)), offsets)

    def values(self, offsets: Float[Values, "*n d"], apart: Any = False) -> Float[Values, "*n d"]:
        """What constraints see: numbers in the user's units, and one code for each label.

        Where `apart` holds, the origin is left out.
        """
        xp = namespace(offsets)
        values = offsets + xp.where(apart, 0, self.origin)
        if not any(self.codes):
            return values
        columns = [values[..., position] for position in range(len(self.codes))]
        for position, codes in enumerate(self.codes):
            if codes:
                index = xp.clip(xp.round(columns[position]), 0, len(codes) - 1).astype(int)
                columns[position] = xp.asarray(codes, values.dtype)[index]
        return xp.stack(columns, axis=-1)

    def violation(self, offsets: Float[Values, "*n d"]) -> Float[Values, "*n"]:
        """Zero inside. Outside it is positive, and about 1 at a typical distance."""
        xp = namespace(offsets)
        beyond = xp.maximum(self.starts - offsets[..., None], offsets[..., None] - self.ends)
        fraction = xp.where(self.whole, abs(offsets - xp.round(offsets)), 0)
        # On a logarithmic scale it is the ratio to the nearest end that counts.
        unit = xp.where(self.log, xp.clip(offsets, self.starts[:, 0], self.ends[:, -1]), self.unit)
        apart = xp.maximum(beyond.min(-1) / unit, fraction / self.unit)
        total = xp.where(apart <= ROUNDING, 0, apart).sum(-1)
        total = sum(self._misses(offsets, self.scales), total)
        if self.neighbourhood is not None:
            total += self.neighbourhood.excess(self.scaled(offsets))
        return total

    def _misses(self, offsets: Float[Values, "*n d"], scales: Any) -> list[Float[Values, "*n"]]:
        xp, values = namespace(offsets), self.values(offsets, np.array(self.bases) != 0)
        with np.errstate(all="ignore"):
            return [
                constraints.violation(clause.node, values, self.bases, scales[index], xp)
                for index, clause in enumerate(self.clauses)
            ]
