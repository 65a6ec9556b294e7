"""One curve from two columns: which they are, and their points in order of x."""

from collections.abc import Iterator

import numpy as np

from guidejax.readers.branches import NOISE, Values, one_branch
from guidejax.readers.table import Column, Table

# The plain names that x and y usually have: X_WORD is the whole name, and X_NAME holds it.
X_WORD = (
    r"(x|time|strain|displacement|extension|elongation|deflection|wave ?(length|number)"
    r"|lambda|freq(uency)?|alpha|aoa|dehnung|weg|zeit|wellenlänge)"
)
X_NAME = rf"(.* )?{X_WORD}( .*)?"
Y_NAME = (
    r"(.* )?(y|stress|force|load|abs|(absorb|transmitt|reflect)\w+|intensity|response|cl"
    r"|spannung|kraft)( .*)?"
)
COUNTER_NAME = r"|index|idx|no|nr|id|point|row|step|frame|increment|unnamed 0"
UNORDERED, ORDERED, EVEN = range(3)  # How much a column's values look like those of x.

Curve = tuple[Values, Values]  # x rises, and y may hold NaN.
NO_CURVE: Curve = (np.zeros(0), np.zeros(0))


def choose_axes(
    table: Table, candidates: list[int], x: Column | None, y: Column | None
) -> tuple[int, int]:
    """The x and y columns: as given, or where the candidates leave no doubt."""
    given = table.given(x=x, y=y)
    others = [c for c in candidates if c not in given and c not in table.on_request]
    guesses = _guesses(table, others, needs_x=x is None, needs_y=y is None)
    guessed = [] if len(given) == 2 else next((g for g in guesses if len(given + g) == 2), [])
    if len(given + guessed) != 2:
        offered = [c for c in candidates if c not in table.on_request] + sorted(table.on_request)
        raise table.error(
            f"cannot tell x and y among the columns of numbers ({table.shown(offered) or 'none'}). "
            f"Name them with --x and --y.{table.mistyped_numbers()}"
        )
    first, second = guessed + given if x is None else given + guessed
    if first == second:
        raise table.error(f"x and y are both {table.shown([first])}.")
    return (second, first) if not given and _is_x_second(table, first, second) else (first, second)


def _guesses(table: Table, columns: list[int], needs_x: bool, needs_y: bool) -> Iterator[list[int]]:
    """Ever fewer of the columns, until as many are left as there are axes to find."""
    yield columns
    counters = [c for c in table.named(COUNTER_NAME, columns[:1]) if is_counter(table.numbers(c))]
    yield [c for c in columns if c not in counters and table.count_distinct([c]) > 1]
    xs = table.named("x" if needs_y else X_NAME, columns) if needs_x else []
    if len(xs) == 1 or not needs_x:
        yield xs + (table.named("y", columns) if needs_y else [])
    # A simulator writes x first, and then its responses.
    is_simulated = table.remarks or table.on_request
    if is_simulated and 0 in columns and not (xs or needs_y):
        yield [0] if _regularity(table.numbers(0)) != UNORDERED else []


def _is_x_second(table: Table, first: int, second: int) -> bool:
    """Both names say so, or one and the values do. One alone cannot: displacement may be a y."""
    like_x, like_y = table.named(X_NAME, (first, second)), table.named(Y_NAME, (first, second))
    names_say_first = first in like_x and second in like_y
    if second in like_x and first in like_y and not names_say_first:
        return True
    if first in like_x or second in like_y:
        return False
    left, right = _regularity(table.numbers(first)), _regularity(table.numbers(second))
    in_doubt = left == right != UNORDERED if like_x else (left, right) == (UNORDERED, EVEN)
    if in_doubt:
        raise table.error(f"either of {table.shown([first, second])} could be x. Name it with --x.")
    return bool(like_x) and right > left


def _regularity(values: Values) -> int:
    """Whether the values keep one direction, and do so in equal steps or equal ratios."""
    values = values[np.isfinite(values)]
    steps = np.diff(values)
    if not steps.any() or abs(steps).sum() > (1 + 2 * NOISE) * np.ptp(values):
        return UNORDERED
    scales = [steps, np.diff(np.log(values))] if (values > 0).all() else [steps]
    return EVEN if any(np.ptp(s) < NOISE * abs(s.mean()) for s in scales) else ORDERED


def is_counter(values: Values) -> bool:
    """Whether the values go 0, 1, 2, ... or 1, 2, 3, ..."""
    return bool(values[0] in (0, 1) and (np.diff(values) == 1).all())


def curve_in(
    table: Table, x: Column | None, y: Column | None, branch: str | None
) -> tuple[Curve, tuple[int, int]]:
    """The curve in one run's file, and its columns."""
    axes = choose_axes(table, table.numeric(table.columns), x, y)
    return read_curve(table.numbers(axes[0]), table.numbers(axes[1]), branch, table.source), axes


def read_curve(x: Values, y: Values, branch: str | None, source: str) -> Curve:
    """One run's points in order of x. Those without a y stay, as NaN, to show the failure."""
    known, lost = np.isfinite(x) & np.isfinite(y), np.isfinite(x) & ~np.isfinite(y)
    if not known.any():
        return NO_CURVE
    kept = np.flatnonzero(known)[one_branch(x[known], y[known], branch, source)]
    kept = np.append(kept, np.flatnonzero(lost))
    grid, curve = averaged(x[kept], np.where(lost, np.nan, y)[kept])
    return grid, curve


def averaged(x: Values, *columns: Values) -> list[np.ndarray]:
    """The distinct values of x in rising order, then the mean of each column at them."""
    grid, places, counts = np.unique(x, return_inverse=True, return_counts=True)
    return [grid, *(np.bincount(places, column) / counts for column in columns)]
