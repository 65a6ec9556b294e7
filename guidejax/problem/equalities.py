"""Equality constraints, each of which turns one parameter into a function of the others."""

import ast

import equinox as eqx
import numpy as np
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.problem.constraints import Clause, evaluate, variables
from guidejax.problem.parameters import Categorical, Parameter, is_discrete, is_fixed
from guidejax.problem.region import Region, Values, namespace


class Equalities(eqx.Module):
    """Linear equalities as one affine map, then definitions such as `a == 1 / b`."""

    matrix: Float[Values, "solved d"]
    constant: Float[Values, " solved"]
    solved: tuple[int, ...] = eqx.field(static=True)
    definitions: tuple[tuple[int, Clause, int], ...] = eqx.field(static=True)

    def __init__(self, region: Region, kinds: list[Parameter]):
        varied = np.array([not is_fixed(kind) for kind in kinds])
        discrete = np.array([is_discrete(kind) for kind in kinds])
        rows, nonlinear = [], []
        for clause in region.clauses:
            used = sorted(variables(clause.node))
            labelled = any(isinstance(kinds[position], Categorical) for position in used)
            if clause.is_equality and not labelled and varied[used].any():
                if (row := _linear_form(clause, region, varied)) is not None:
                    rows.append(row)
                elif not discrete[used].all():  # Otherwise trial and error can meet it.
                    nonlinear.append(clause)
        # Solve for the widest continuous parameter, which is the least likely to leave its range.
        preference = varied * region.unit * np.where(discrete, 1e-6, 1)
        system = np.reshape(rows, (len(rows), len(kinds) + 1))
        self.solved, system = _eliminate(system, preference)
        self.matrix, self.constant = -system[:, :-1], -system[:, -1]
        self.matrix[:, list(self.solved)] = 0
        taken = set(np.flatnonzero(~varied | abs(system[:, :-1]).any(0)).tolist())
        definitions = []
        for clause in nonlinear:
            definitions.append(_definition(clause, taken))
            taken |= variables(clause.node)
        self.definitions = tuple(definitions)

    @property
    def dependent(self) -> tuple[int, ...]:
        return (*self.solved, *(position for position, _, _ in self.definitions))

    def complete(self, offsets: Float[Values, "*n d"], region: Region) -> Float[Values, "*n d"]:
        """Overwrite the dependent parameters."""
        xp = namespace(offsets)
        positions = np.arange(offsets.shape[-1])
        for row, position in enumerate(self.solved):
            value = (offsets * self.matrix[row]).sum(-1) + self.constant[row]
            offsets = xp.where(positions == position, value[..., None], offsets)
        for position, clause, side in self.definitions:
            with np.errstate(all="ignore"):
                value = evaluate(clause.sides[side], region.values(offsets), xp)
            value = xp.nan_to_num(value - region.origin[position], nan=-1e30)
            offsets = xp.where(positions == position, value[..., None], offsets)
        return offsets


def _linear_form(clause: Clause, region: Region, varied: np.ndarray) -> np.ndarray | None:
    """Coefficients and constant of left minus right, if that is affine in the offsets."""
    probes = region.probes()
    base = probes[0]
    points = np.vstack([base, base + np.diag(varied * region.unit), probes])
    with np.errstate(all="ignore"):
        left, right = (evaluate(side, region.values(points), np) for side in clause.sides)
        gap = left - right
        slopes = (gap[1 : len(base) + 1] - gap[0]) / region.unit
        error = abs(gap[0] + (points - base) @ slopes - gap).max()
        affine = error <= 1e-9 * np.ptp(gap) + 1e-13 * (abs(left) + abs(right)).max()
    return np.append(slopes, gap[0] - base @ slopes) if affine else None


def _eliminate(system: np.ndarray, preference: np.ndarray) -> tuple[tuple[int, ...], np.ndarray]:
    """Gauss–Jordan elimination. A redundant or contradictory row is left to the region's check."""
    sizes = abs(system[:, :-1] * preference).max(1, initial=0)
    pivots = {}
    for row, size in enumerate(sizes):
        weights = abs(system[row, :-1] * preference)
        if weights.max() > 1e-9 * size:
            column = pivots[row] = int(weights.argmax())
            unit_row = system[row] / system[row, column]
            system = system - np.outer(system[:, column], unit_row)
            system[row] = unit_row
    return tuple(pivots.values()), system[list(pivots)]


def _definition(clause: Clause, taken: set[int]) -> tuple[int, Clause, int]:
    for side, name in enumerate(clause.sides):
        if isinstance(name, ast.Name):
            (position,) = variables(name)
            if position not in taken | variables(clause.sides[1 - side]):
                return position, clause, 1 - side
    raise InputError(
        f"The equality {clause.text!r} is not linear. Write it with one parameter alone on a side, "
        "as in 'a == 1 / b'; that parameter must not be fixed or appear in an earlier equality."
    )
