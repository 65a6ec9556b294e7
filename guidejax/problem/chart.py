"""A space's coordinates: the unit cube of its free parameters, on which the default prior is flat.

Searches move in the cube, and a `Chart` takes its points to offsets from the space's origin. An
`Encoder` takes offsets to the features that a surrogate sees.
"""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float

from guidejax.problem.alternatives import find_cases
from guidejax.problem.arrays import Values, namespace
from guidejax.problem.domain import Domain
from guidejax.problem.equalities import Equalities
from guidejax.problem.parameters import Categorical, Parameter, is_discrete, is_fixed, is_log
from guidejax.problem.region import Region
lazy from guidejax.problem.prior import Prior

NEVER = 2.0  # A cut that no coordinate reaches, for the pieces that only pad a row.
# The unit of a parameter that never varied, as a share of its value: so small a change is already
# unknown ground.
UNVARIED_UNIT = 0.03


class Chart(eqx.Module):
    """The map from the cube to designs. Each piece of a parameter's range has a share of an edge.

    A discrete parameter is a step function of its coordinate. If the constraints can be met in
    several `cases`, one last coordinate chooses among them.

    Attributes:
        cuts, shares: Where each piece starts on its parameter's edge, and how much of it it takes.
        starts, widths: The same for its offsets, on the parameter's own scale.
        free: The parameter that each coordinate sets.
        discrete: Which coordinates take only separate values.
        stepped: Which have any step, as a range with a gap does too.
    """

    region: Region
    cases: tuple[Equalities, ...]
    prior: Any
    cuts: Float[Values, "d pieces"]
    shares: Float[Values, "d pieces"]
    starts: Float[Values, "d pieces"]
    widths: Float[Values, "d pieces"]
    free: tuple[int, ...] = eqx.field(static=True)
    discrete: tuple[bool, ...] = eqx.field(static=True)
    stepped: tuple[bool, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, space: Domain) -> Chart:
        kinds = list(space.parameters.values())
        region = Region(space)
        cases = tuple(Equalities(region, kinds, case) for case in find_cases(region, kinds))
        prior = None
        if space.prior is not None:
            prior = Prior(space.prior, space.names)
        margin = 0.5 * region.whole[:, None]  # Rounding then gives every whole number one share.
        starts = region.scaled((region.starts - margin).T).T
        widths = region.scaled((region.ends + margin).T).T - starts
        shares = np.zeros_like(starts)
        for row, kind in enumerate(kinds):
            shares[row, : len(kind.pieces)] = _shares(kind, widths[row, : len(kind.pieces)])
        cuts = np.where(shares > 0, shares.cumsum(1) - shares, NEVER)
        free = tuple(
            position
            for position, kind in enumerate(kinds)
            if not is_fixed(kind) and any(position not in case.dependent for case in cases)
        )
        discrete = tuple(is_discrete(kinds[position]) for position in free)
        stepped = tuple(is_discrete(kinds[i]) or len(kinds[i].pieces) > 1 for i in free)
        if len(cases) > 1:
            discrete, stepped = (*discrete, True), (*stepped, True)
        return cls(region, cases, prior, cuts, shares, starts, widths, free, discrete, stepped)

    @property
    def dimension(self) -> int:
        """The cube's. With nothing free it keeps one coordinate, which has no effect."""
        return max(len(self.discrete), 1)

    @property
    def discrete_mask(self) -> Bool[np.ndarray, " free"]:
        """`discrete`, with an entry for each of the cube's dimensions."""
        return np.array(self.discrete or [False])

    @property
    def stepped_mask(self) -> Bool[np.ndarray, " free"]:
        """`stepped`, likewise."""
        return np.array(self.stepped or [False])

    def offsets(self, cube: Float[Values, "*n free"]) -> Float[Values, "*n d"]:
        """The designs at these points of the cube."""
        xp, region = namespace(cube), self.region
        # A parameter that is not free has no width, or is solved for, so any coordinate will do.
        sources = [self.free.index(i) if i in self.free else 0 for i in range(len(self.cuts))]
        edges = cube[..., np.array(sources)]
        piece = (edges[..., None] >= self.cuts[:, 1:]).sum(-1)
        cut, share, start, width, low, high = self._at(
            piece, self.cuts, self.shares, self.starts, self.widths, region.starts, region.ends
        )
        scaled = start + width * (edges - cut) / share
        offsets = xp.where(region.log, xp.exp(xp.where(region.log, scaled, 0)), scaled)
        offsets = xp.where(region.whole, xp.round(offsets), offsets)
        offsets = xp.where(offsets < low, low, xp.where(offsets > high, high, offsets))
        return self.complete(offsets, cube)

    def complete(
        self, offsets: Float[Values, "*n d"], cube: Float[Values, "*n free"]
    ) -> Float[Values, "*n d"]:
        """The offsets with their dependent parameters solved, in the case that `cube` chooses."""
        xp, completed = namespace(offsets), self.cases[0].complete(offsets, self.region)
        for index, case in enumerate(self.cases[1:], 1):
            chosen = cube[..., -1:] >= index / len(self.cases)
            completed = xp.where(chosen, case.complete(offsets, self.region), completed)
        return completed

    def vectors(self, cube: Float[np.ndarray, "n free"]) -> Float[np.ndarray, "n d"]:
        """Designs in the user's units, in float64."""
        vectors = self.offsets(np.asarray(cube, float)) + self.region.origin
        return np.where(self.region.whole, vectors.round(), vectors)

    def violation(self, cube: Float[Values, "*n free"]) -> Float[Values, "*n"]:
        """`Region.violation` of the designs at these points."""
        if self.region.is_box:
            return namespace(cube).zeros(cube.shape[:-1], cube.dtype)
        return self.region.violation(self.offsets(cube))

    def log_prior(self, offsets: Float[Values, " d"], *, in_cube: bool) -> Float[Values, ""]:
        """The prior's log density up to a constant, on the cube or else in the user's units.

        A user's prior replaces the flat one for the parameters that it covers. On the cube, the
        flat density is the Jacobian that is divided out.
        """
        xp, region = namespace(offsets), self.region
        if self.prior is None and in_cube:
            return xp.zeros((), offsets.dtype)
        piece = ((offsets[:, None] >= region.starts[:, 1:]) & (self.shares[:, 1:] > 0)).sum(-1)
        share, width = self._at(piece, self.shares, self.widths)
        # The flat prior's log density in the user's units, for each free parameter.
        flat = xp.log(share / xp.where(width > 0, width, 1))
        flat -= xp.where(region.log & (width > 0), region.scaled(offsets), 0)
        flat *= np.isin(np.arange(len(offsets)), self.free)
        if self.prior is None:
            return flat.sum()
        covered = self.prior.covers(len(offsets))
        given = self.prior.log_density(offsets + region.origin)
        return given - (flat * covered).sum() if in_cube else given + (flat * ~covered).sum()

    def _at(self, piece: Values, *tables: Float[Values, "d pieces"]) -> list[Values]:
        """Each table's entry for each parameter's piece."""
        if self.cuts.shape[1] == 1:
            return [table[:, 0] for table in tables]
        chosen = piece[..., None] == np.arange(self.cuts.shape[1])
        return [(chosen * table).sum(-1) for table in tables]


def _shares(kind: Parameter, widths: Float[np.ndarray, " pieces"]) -> Float[np.ndarray, " pieces"]:
    """A lone value counts as much as the average stretch; stretches count by their length."""
    lone = np.array([low == high for low, high in kind.pieces])
    weights = np.where(lone, widths[~lone].mean() if not lone.all() else 1, widths)
    return weights / weights.sum()


class Encoder(eqx.Module):
    """What a surrogate sees: standardised numbers, then one indicator for each label.

    Attributes:
        log: Which parameters are taken by their logarithm.
        labels: How many labels each has; 0 for a number.
        centre, weight: A number's feature is `(offset - centre) * weight`.
    """

    log: tuple[bool, ...] = eqx.field(static=True)
    labels: tuple[int, ...] = eqx.field(static=True)
    centre: Float[Values, " d"]
    weight: Float[Values, " d"]

    @classmethod
    def of(cls, space: Domain, offsets: Float[np.ndarray, "n d"]) -> Encoder:
        kinds = space.parameters.values()
        labels = tuple(len(kind.labels) if isinstance(kind, Categorical) else 0 for kind in kinds)
        scaled = Region(space).scaled(offsets)
        size = np.where(abs(offsets[0] + space.origin) > 0, abs(offsets[0] + space.origin), 1)
        unvaried = UNVARIED_UNIT * np.where([is_log(kind) for kind in kinds], 1, size)
        weight = 1 / np.where(np.ptp(scaled, axis=0) > 0, scaled.std(0), unvaried)
        return cls(tuple(map(is_log, kinds)), labels, scaled.mean(0), weight)

    def __call__(self, offsets: Float[Values, "*n d"]) -> Float[Values, "*n features"]:
        xp, log, numeric = namespace(offsets), np.array(self.log), np.array(self.labels) == 0
        scaled = xp.where(log, xp.log(xp.where(log, xp.maximum(offsets, 1e-37), 1)), offsets)
        features = [((scaled - self.centre) * self.weight)[..., numeric]]
        for position in np.flatnonzero(~numeric):
            index = xp.round(offsets[..., position, None])
            features.append((index == np.arange(self.labels[position])).astype(offsets.dtype))
        return xp.concatenate(features, axis=-1)
