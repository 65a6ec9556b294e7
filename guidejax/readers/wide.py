"""Tables with one row a run, in which a curve takes many columns."""

import re

import numpy as np
from jaxtyping import Float

from guidejax.readers.cells import NUMBER, UNIT, to_float
from guidejax.readers.curves import read_curve
from guidejax.readers.families import (
    FEWEST_COUNTED,
    FEWEST_POINTS,
    NUMBER_IN_NAME,
    Family,
    by_prefix,
    curve_columns,
    families,
    is_wide,
)
from guidejax.readers.forms import Curves, RunOptions, Runs
from guidejax.readers.messages import warn
from guidejax.readers.parameters import ID, why_not_parameters
from guidejax.readers.table import Table, plain_name


def read_wide(table: Table, options: RunOptions) -> Runs:
    """A run from each row. Here `x` is the prefix of each run's own columns of x."""
    columns, outputs = options.unassigned(table), options.outputs
    if None in outputs and options.parameters is not None and not is_wide(table, columns):
        # The parameters are known, so the other columns of numbers are the curve.
        ids = [column for column in table.named(ID) if table.names[column]]
        outputs = [[column for column in table.numeric(columns) if column not in ids] or None]
    responses: list[Family | None] = []
    taken: set[int] = set()
    for output in outputs:
        family = by_prefix(table, columns, output)
        if not family and not table.matches(output):  # An output of one column is a number.
            family = curve_columns(table, columns, output)
        responses.append(family)
        taken.update(family.columns if family else table.matches(output))
    curves = [family for family in responses if family]
    taken |= _other_curves(table, columns, curves, taken)
    candidates = [column for column in columns if column not in taken]
    if not options.rows_are_runs:
        for family in curves:
            _check_ends(table, family, candidates, options)
    if curves and options.parameters is None:
        _require_one_side(table, candidates, min(min(family.columns) for family in curves))
    return Runs(table, candidates, [f and _curves(table, f, options) for f in responses])


def _other_curves(
    table: Table, among: list[int], curves: list[Family], taken: set[int]
) -> set[int]:
    """The columns of curves that were not asked for, which must not pass for parameters."""
    found: set[int] = set()
    for other in families(table, among):
        is_curve = other.is_grid and (len(other.columns) >= FEWEST_COUNTED or not other.name)
        has_same_grid = any(np.array_equal(other.grid, family.grid) for family in curves)
        is_partly_asked = any({*family.columns} < {*other.columns} for family in curves)
        if is_curve or (has_same_grid and len(other.columns) >= FEWEST_POINTS) or is_partly_asked:
            if unused := [c for c in other.columns if c not in taken and c not in found]:
                table.notes.append(f"Not parameters, as they hold a curve: {table.shown(unused)}.")
            found.update(unused)
    return found


def _check_ends(table: Table, curve: Family, candidates: list[int], options: RunOptions) -> None:
    """A column that would continue the curve, as `about 0` does before `5`, is no parameter."""
    point = rf"{re.escape(curve.name)}_?({NUMBER_IN_NAME})"
    starts_or_ends_as_point = re.compile(rf"^{point}(?![\w.])|[ ~≈]{point}(?: ?{UNIT})?[?*]*$")
    counted = {column for family in families(table, candidates) for column in family.columns}
    step = 1 if curve.columns[0] < curve.columns[-1] else -1
    for column in {curve.columns[0] - step, curve.columns[-1] + step} & {*candidates} - counted:
        found = starts_or_ends_as_point.search(table.names[column])
        if not found or not table.is_numeric(column):
            continue
        x = to_float((found[1] or found[2]).replace("p", "."), table.decimal or ",")
        is_before = column == curve.columns[0] - step
        if (is_before and x < curve.grid[0]) or (not is_before and x > curve.grid[-1]):
            doubt = f"{table.shown([column])} could be a point of the curve. If so, rename it"
            if options.parameters is None:
                raise table.error(f"{doubt}. If not, name the parameters with --parameters.")
            warn(table.notes, f"{table.source}: {doubt}. As it stands, it is left out.")


def _require_one_side(table: Table, candidates: list[int], start: int) -> None:
    """Parameters stand on one side of the curve. Numbers on both sides may include results."""
    likely = [column for column, why in why_not_parameters(table, candidates).items() if not why]
    after = [c for c in table.numeric(likely) if c > start and c not in table.stated]
    if after and likely[0] < start:
        raise table.error(
            f"{table.shown(after)}, past the start of the curve, could be parameters or results. "
            "Name the parameters with --parameters, or the curve and the results with --outputs."
        )


def _curves(table: Table, family: Family, options: RunOptions) -> Curves:
    first, last, grid = family.columns[0], family.columns[-1], family.grid
    table.notes.append(
        f"One row a run: the curve is {table.shown([first])} to {table.shown([last])}."
    )
    if len(repeated := grid[1:][np.diff(grid) == 0]):
        raise table.error(
            f"the header holds {repeated[0]:g} more than once. Give one curve's first:last "
            "columns, by 0-based index, with --response."
        )
    ys, y_title = _values(table, family.columns), table.title(last, family.name)
    if options.x is None or plain_name(str(options.x)) == plain_name(family.x_title):
        return Curves([(grid, y) for y in ys], (family.x_title, y_title))
    x_family = by_prefix(table, table.columns, options.x)
    if not x_family or not np.array_equal(x_family.grid, grid):
        raise table.error(
            "with one row a run, --x is a prefix whose columns pair with the curve's, as strain_3 "
            f"does with stress_3. Those of {options.x!r} do not."
        )
    rows = zip(_values(table, x_family.columns), ys, table.lines, strict=True)
    curves = [read_curve(x, y, options.branch, f"{table.source}, line {n}") for x, y, n in rows]
    return Curves(curves, (table.title(x_family.columns[0], x_family.name), y_title))


def _values(table: Table, columns: list[int]) -> Float[np.ndarray, "n k"]:
    """The columns' numbers. A failed run may hold a message in place of its curve."""
    has_curve = np.any([table.holds(column, NUMBER) for column in columns], axis=0)
    messages = ~has_curve & has_curve.any()  # If no run has a curve, the cells are at fault.
    return np.stack([table.numbers(column, skip=messages) for column in columns], axis=1)
