"""Equality constraints, each of which turns one parameter into a function of the others."""

import equinox as eqx
import numpy as np
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.problem.alternatives import Case, Pin
from guidejax.problem.arrays import Values, namespace
from guidejax.problem.constraints import Clause, evaluate
from guidejax.problem.language import variables
from guidejax.problem.parameters import Categorical, Parameter, is_discrete, is_fixed
from guidejax.problem.region import Region

# How gladly a parameter is solved for, beside a continuous one. In one with gaps, a lone value such
# as "0 or 20 to 70" would then never be hit, and a discrete one would seldom come out allowed.
WITH_GAPS, DISCRETE = 1e-3, 1e-6
NEGLIGIBLE = 1e-9  # Relative. What is left of an exact zero in float64.


class Equalities(eqx.Module):
    """One case's pins, its linear equalities as one affine map, then the others, one by one.

    Attributes:
        pinned: The parameters that are held, at their `pinned_offsets`.
        solved: Those whose offsets are `matrix @ offsets + constant`.
        definitions: Each of the others, with the equality that is solved for it.
    """

    pinned_offsets: Float[Values, " d"]
    matrix: Float[Values, "solved d"]
    constant: Float[Values, " solved"]
    pinned: tuple[int, ...] = eqx.field(static=True)
    solved: tuple[int, ...] = eqx.field(static=True)
    definitions: tuple[tuple[int, Clause], ...] = eqx.field(static=True)

    def __init__(self, region: Region, kinds: list[Parameter], case: Case):
        varied = np.array([not is_fixed(kind) for kind in kinds])
        discrete = np.array([is_discrete(kind) for kind in kinds])
        pins = dict(sorted(need for need in case if isinstance(need, Pin)))
        self.pinned = tuple(pins)
        self.pinned_offsets = np.array([pins.get(i, 0) for i in range(len(kinds))]) - region.origin
        rows, nonlinear = _linear_and_other(case, region, kinds)
        varied[list(pins)] = False
        # Solve for the widest continuous parameter, which is the least likely to leave its range.
        has_gaps = np.array([len(kind.pieces) > 1 for kind in kinds])
        smoothness = np.select([discrete, has_gaps], [DISCRETE, WITH_GAPS], 1.0)
        preference = varied * region.unit * smoothness
        system = np.reshape(rows, (len(rows), len(kinds) + 1))
        self.solved, system = _eliminate(system, preference)
        self.matrix, self.constant = -system[:, :-1], -system[:, -1]
        self.matrix[:, list(self.solved)] = 0
        taken = set(np.flatnonzero(~varied | discrete | abs(system[:, :-1]).any(0)).tolist())
        definitions = []
        for clause in nonlinear:
            definitions.append((_unknown(clause, region, smoothness, taken), clause))
            taken |= variables(clause.node)
        self.definitions = tuple(definitions)

    @property
    def dependent(self) -> tuple[int, ...]:
        return (*self.pinned, *self.solved, *(position for position, _ in self.definitions))

    def complete(self, offsets: Float[Values, "*n d"], region: Region) -> Float[Values, "*n d"]:
        """Overwrite the dependent parameters."""
        xp = namespace(offsets)
        positions = np.arange(offsets.shape[-1])
        if self.pinned:
            offsets = xp.where(np.isin(positions, self.pinned), self.pinned_offsets, offsets)
        for row, position in enumerate(self.solved):
            value = (offsets * self.matrix[row]).sum(-1) + self.constant[row]
            offsets = xp.where(positions == position, value[..., None], offsets)
        for position, clause in self.definitions:
            # The gap is affine in this parameter, so its root follows from the range's two ends.
            ends = region.starts[position, 0], region.ends[position, -1]
            low, high = (
                _gap(clause, xp.where(positions == position, end, offsets), region) for end in ends
            )
            with np.errstate(all="ignore"):
                value = xp.nan_to_num(ends[0] + (ends[1] - ends[0]) * low / (low - high), nan=-1e30)
            offsets = xp.where(positions == position, value[..., None], offsets)
        return offsets


def _linear_and_other(
    case: Case, region: Region, kinds: list[Parameter]
) -> tuple[list[np.ndarray], list[Clause]]:
    """The case's linear equalities as rows of a system, and the others that must be solved."""
    varied = np.array([not is_fixed(kind) for kind in kinds])
    texts = [clause.text for clause in region.clauses]
    clauses = [need for need in case if isinstance(need, Clause)]
    rows, nonlinear = [], []
    # A set has no order, and which parameter is solved for must not change from run to run.
    for clause in sorted(clauses, key=lambda each: (texts.index(each.text), each.form)):
        used = sorted(variables(clause.node))
        if any(isinstance(kinds[i], Categorical) for i in used) or not varied[used].any():
            continue
        if (row := _linear_form(clause, region, varied)) is not None:
            rows.append(row)
        elif not all(is_discrete(kinds[i]) for i in used):  # Otherwise trial and error can meet it.
            nonlinear.append(clause)
    return rows, nonlinear


def _linear_form(clause: Clause, region: Region, varied: np.ndarray) -> np.ndarray | None:
    """Coefficients and constant of left minus right, if that is affine in the offsets."""
    probes = region.probes()
    base = probes[0]
    designs = np.vstack([base, base + np.diag(varied * region.unit), probes])
    with np.errstate(all="ignore"):
        left, right = (evaluate(side, region.values(designs), np) for side in clause.sides)
        gap = left - right
        slopes = (gap[1 : len(base) + 1] - gap[0]) / region.unit
        error = abs(gap[0] + (designs - base) @ slopes - gap).max()
        affine = error <= NEGLIGIBLE * np.ptp(gap) + 1e-13 * (abs(left) + abs(right)).max()
    return np.append(slopes, gap[0] - base @ slopes) if affine else None


def _eliminate(system: np.ndarray, preference: np.ndarray) -> tuple[tuple[int, ...], np.ndarray]:
    """Gauss–Jordan elimination. A redundant or contradictory row is left to the region's check."""
    sizes = abs(system[:, :-1] * preference).max(1, initial=0)
    pivots = {}
    for row, size in enumerate(sizes):
        weights = abs(system[row, :-1] * preference)
        if weights.max() > NEGLIGIBLE * size:
            column = pivots[row] = int(weights.argmax())
            unit_row = system[row] / system[row, column]
            system = system - np.outer(system[:, column], unit_row)
            system[row] = unit_row
    return tuple(pivots.values()), system[list(pivots)]


def _gap(clause: Clause, offsets: Float[Values, "*n d"], region: Region) -> Float[Values, "*n"]:
    """The equality's left side less its right."""
    with np.errstate(all="ignore"):
        left, right = (
            evaluate(x, region.values(offsets), namespace(offsets)) for x in clause.sides
        )
        return left - right


def _unknown(clause: Clause, region: Region, smoothness: np.ndarray, taken: set[int]) -> int:
    """A parameter in which the equality is affine, so that two evaluations solve for it."""
    probes = region.probes()
    for position in sorted(variables(clause.node) - taken, key=lambda i: (-smoothness[i], i)):
        ends = np.linspace(region.starts[position, 0], region.ends[position, -1], 4)
        along = np.where(np.arange(probes.shape[1]) == position, ends[:, None, None], probes)
        gaps = _gap(clause, along, region)
        gaps = gaps[:, np.isfinite(gaps).all(0)]
        if gaps.size and (abs(np.diff(gaps, 2, axis=0)) <= NEGLIGIBLE * abs(gaps).max(0)).all():
            return position
    raise InputError(
        f"Cannot solve the equality {clause.text!r}. It must be linear in one continuous "
        "parameter that is not fixed and is in no earlier equality, as 'a * b**2 == 1' is in a."
    )
