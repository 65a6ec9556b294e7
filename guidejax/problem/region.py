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
PROBES = 256


class Neighbourhood(eqx.Module):
    """The designs within `radius` of a run. Distances are in scaled offsets times `weights`."""

    anchors: Float[Values, "m d"]
    weights: Float[Values, " d"]
    radius: Float[Values, ""]

    def excess(self, scaled: Float[Values, "*n d"]) -> Float[Values, "*n"]:
        """(distance to the nearest run / radius)² − 1, or 0 within the radius."""
        xp = namespace(scaled)
        # Beyond the runs' ranges it is the bounds that decide.
        designs = xp.clip(scaled * self.weights, self.anchors.min(0), self.anchors.max(0))
        across = (self.anchors**2).sum(-1) - 2 * designs @ self.anchors.T
        squared = across.min(-1) + (designs**2).sum(-1)
        return xp.maximum(squared / self.radius**2 - 1, 0)


class Region(eqx.Module):
    """A space's ranges, constraints and neighbourhood, as arrays.

    Attributes:
        starts, ends: The pieces of each range, as offsets. The last is repeated to fill the row.
        unit: Each parameter's span, or the size of its only value.
        whole, log: Which are integers, and which have a logarithmic scale.
        scales: For each clause, the typical amount by which a design that breaks it does so.
        bases: Origins so far out that constraints must keep them apart from the offsets, or 0.
        codes: For each parameter, the numbers by which constraints know its labels.
    """

    origin: Float[Values, " d"]
    starts: Float[Values, "d pieces"]
    ends: Float[Values, "d pieces"]
    unit: Float[Values, " d"]
    whole: Bool[Values, " d"]
    log: Bool[Values, " d"]
    scales: Float[Values, " clauses"]
    neighbourhood: Neighbourhood | None
    clauses: tuple[Clause, ...] = eqx.field(static=True)
    bases: tuple[float, ...] = eqx.field(static=True)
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
        self.scales = self._typical_misses()
        self.neighbourhood = self._near_the_runs(space)

    def _typical_misses(self) -> Float[np.ndarray, " clauses"]:
        # In so tiny a scale, a miss is its distance alone: what is added to that vanishes.
        tiny, least = 1e-30, 1e-25
        misses = [tiny * miss for miss in self._misses(self.probes(), [tiny] * len(self.clauses))]
        distances = [miss[miss > least] for miss in misses]
        return np.array([np.median(each) if each.size else 1.0 for each in distances])

    def _near_the_runs(self, space: Domain) -> Neighbourhood | None:
        if not space.inferred or space.inferred.anchors is None:
            return None
        anchors = self.scaled(space.inferred.anchors - self.origin)
        weights = nearness_weights(list(space.parameters.values()), space.inferred.anchors)
        return Neighbourhood(anchors * weights, weights, np.asarray(space.inferred.radius))

    @property
    def is_box(self) -> bool:
        """Whether the ranges alone say what is allowed."""
        return not self.clauses and self.neighbourhood is None

    def probes(self) -> Float[np.ndarray, "n d"]:
        """The offsets of fixed, random designs all over the bounding box."""
        shares = np.random.default_rng(0).random((PROBES, len(self.origin)))
        low, high = self.scaled(self.starts[:, 0]), self.scaled(self.ends[:, -1])
        scaled = low + shares * (high - low)
        return np.where(self.log, np.exp(scaled * self.log), scaled)

    def scaled(self, offsets: Float[Values, "*n d"]) -> Float[Values, "*n d"]:
        """Offsets with the logarithm taken where the parameter asks for it."""
        xp = namespace(offsets)
        return xp.where(self.log, xp.log(xp.where(self.log & (offsets > 0), offsets, 1)), offsets)

    def values(
        self, offsets: Float[Values, "*n d"], less_origin: Any = False
    ) -> Float[Values, "*n d"]:
        """What constraints see: numbers in the user's units, and one code for each label.

        Where `less_origin` holds, the origin is left out.
        """
        xp = namespace(offsets)
        values = offsets + xp.where(less_origin, 0, self.origin)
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
        """The violation of each clause."""
        xp, values = namespace(offsets), self.values(offsets, np.array(self.bases) != 0)
        with np.errstate(all="ignore"):
            return [
                constraints.violation(clause.node, values, self.bases, scales[index], xp)
                for index, clause in enumerate(self.clauses)
            ]
