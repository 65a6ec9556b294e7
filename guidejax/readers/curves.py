"""One curve from two columns: which they are, and their points in order of x."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from guidejax.readers.messages import refusal
from guidejax.readers.table import Column, Table

AXIS_WORD = (
    r"(x|time|strain|displacement|extension|elongation|deflection|wave ?(length|number)"
    r"|lambda|freq(uency)?|alpha|aoa|dehnung|weg|zeit|wellenlänge)"
)
AXIS = rf"(.* )?{AXIS_WORD}( .*)?"
RESPONSE = (
    r"(.* )?(y|stress|force|load|abs|(absorb|transmitt|reflect)\w+|intensity|response|cl"
    r"|spannung|kraft)( .*)?"
)
COUNTER = r"|index|idx|no|nr|id|point|row|step|frame|increment|unnamed 0"
BRANCHES = ("loading", "unloading", "all")
NOISE = 0.05  # Of the span of x or y.
SCATTER = 0.2  # Of the span of y. Values at one x that differ by more are different curves.
UNORDERED, ORDERED, EVEN = range(3)  # How much a column looks like an x.

Curve = tuple[Float[np.ndarray, " m"], Float[np.ndarray, " m"]]  # Rising x; y may hold NaN.
NO_CURVE: Curve = (np.zeros(0), np.zeros(0))


def choose_axes(
    table: Table, candidates: list[int], x: Column | None, y: Column | None
) -> tuple[int, int]:
    """The x and y columns: as given, or where the candidates leave no doubt."""
    across = None if x is None else table.find(x, "x")
    up = None if y is None else table.find(y, "y")
    free = [c for c in candidates if c not in (across, up) and c not in table.on_request]
    wanted = (across is None) + (up is None)
    narrowed = _narrowed(table, free, needs_x=across is None, needs_y=up is None)
    if wanted and not (free := next((some for some in narrowed if len(some) == wanted), [])):
        offered = dict.fromkeys([*candidates, *table.on_request])
        raise table.error(
            "cannot tell x and y among the columns of numbers "
            f"({table.shown(sorted(offered, key=lambda c: c in table.on_request))}). Name them "
            "with --x and --y."
        )
    if wanted == 2 and _is_backwards(table, *free):
        free.reverse()
    across, up = free[0] if across is None else across, free[-1] if up is None else up
    if across == up:
        raise table.error(f"x and y are both {table.shown([up])}.")
    return across, up


def _narrowed(table: Table, free: list[int], needs_x: bool, needs_y: bool) -> Iterator[list[int]]:
    """Ever fewer of the columns that could be the missing axes."""
    yield free
    counters = [c for c in table.named(COUNTER, free[:1]) if is_counter(table.numbers(c))]
    yield [c for c in free if c not in counters and table.distinct([c]) > 1]
    xs = table.named("x" if needs_y else AXIS, free) * needs_x
    yield xs[:1] + table.named("y", free) * needs_y if len(xs) == needs_x else []
    # A simulator writes x first, and then its responses.
    if (table.remarks or table.on_request) and 0 in free and not (xs or needs_y):
        yield [0] if _regularity(table.numbers(0)) != UNORDERED else []


def _is_backwards(table: Table, first: int, second: int) -> bool:
    """Whether x is the second column. A name alone does not say so: displacement may be a y."""
    axes, responses = (table.named(words, (first, second)) for words in (AXIS, RESPONSE))
    if second in axes and first in responses and not (first in axes and second in responses):
        return True
    if first in axes or second in responses:
        return False
    left, right = _regularity(table.numbers(first)), _regularity(table.numbers(second))
    if left == right != UNORDERED if axes else (left, right) == (UNORDERED, EVEN):
        raise table.error(f"either of {table.shown([first, second])} could be x. Name it with --x.")
    return bool(axes) and right > left


def _regularity(values: Float[np.ndarray, " m"]) -> int:
    """Whether the values keep one direction, and do so in equal steps or equal ratios."""
    values = values[np.isfinite(values)]
    steps = np.diff(values)
    if not steps.any() or abs(steps).sum() > (1 + 2 * NOISE) * np.ptp(values):
        return UNORDERED
    scales = [steps, np.diff(np.log(values))] if (values > 0).all() else [steps]
    return EVEN if any(np.ptp(s) < NOISE * abs(s.mean()) for s in scales) else ORDERED


def is_counter(values: Float[np.ndarray, " n"]) -> bool:
    return bool(values[0] in (0, 1) and (np.diff(values) == 1).all())


def one_branch(
    x: Float[np.ndarray, " m"], y: Float[np.ndarray, " m"], branch: str | None, source: str
) -> Int[np.ndarray, " kept"]:
    """The points to keep, in order of x. Several curves, or a loop, need a `branch`."""
    if branch not in (None, *BRANCHES):
        raise refusal(f"Give --branch one of {', '.join(BRANCHES)}, not {branch!r}.")
    order = np.argsort(x, kind="stable")
    if branch == "all" or (branch != "unloading" and (np.diff(x) > 0).all()):
        return order
    turn = abs(x - x[0]).argmax()
    along = x if x[turn] > x[0] else -x
    behind = (np.maximum.accumulate(along) - along) / (np.ptp(x) or 1)
    if branch == "loading":  # Of several cycles, this is their envelope.
        onward = (np.arange(len(x)) <= turn) & (behind <= NOISE)
        return order[onward[order]] if behind.max() > NOISE else order
    if branch == "unloading":
        if behind[turn:].max() <= NOISE:
            raise refusal(f"{source} has no unloading branch: x does not turn back.")
        return order[order >= turn]
    if _is_loop(x, y, order, behind):
        raise refusal(
            f"{source} holds several curves or a loop: x turns back from "
            f"{x[(behind > NOISE).argmax() - 1]:g} and y takes another path. Of a loading and "
            "unloading loop, keep one with --branch 'loading' or 'unloading'. If it is a second "
            "curve, choose one with --lines, or average them with --branch 'all'. If the axes are "
            "the other way round, give --x and --y."
        )
    # Curves whose rows are interleaved never turn back, but they disagree at each x.
    starts = np.unique(x[order], return_index=True)[1]
    spreads = np.maximum.reduceat(y[order], starts) - np.minimum.reduceat(y[order], starts)
    if np.median(spreads) > SCATTER * np.ptp(y):
        raise refusal(
            f"{source} holds several curves: most values of x recur with another y. Keep one, tell "
            "them apart with --run, or average them with --branch 'all'."
        )
    return order


def _starts_again(x: Float[np.ndarray, " m"]) -> bool:
    """Whether x crosses most of its range in one direction several times, and does nothing else."""
    steps = np.diff(x)
    pieces = np.split(x, np.flatnonzero(steps * np.sign(np.median(steps)) < -NOISE * np.ptp(x)) + 1)
    return len(pieces) > 1 and all(len(p) > 2 and np.ptp(p) > np.ptp(x) / 2 for p in pieces)


def _is_loop(x: np.ndarray, y: np.ndarray, order: np.ndarray, behind: np.ndarray) -> bool:
    """Whether the points that lie `behind` the farthest x so far make a second path."""
    outward = order[behind[order] == 0]
    back = (behind > NOISE) & (x >= x[outward[0]]) & (x <= x[outward[-1]])
    if not back.any():
        return False
    rises, sorted_rises = abs(np.diff(y)), abs(np.diff(y[order]))
    wanders = abs(np.diff(x)).sum() > max(2, len(x) / 6) * np.ptp(x)
    is_repeated = 2 * len(np.unique(x)) <= len(x)
    is_shuffled = wanders and not is_repeated and sorted_rises.sum() <= 1.2 * rises.sum()
    is_stray = not back[-1] and (
        back.sum() <= (1 if len(x) < 8 else 2) or (order != np.arange(len(x))).sum() == 2
    )
    # Sorted, two paths zigzag, whereas one curve that was saved in pieces is smooth again.
    is_smooth = abs(np.diff(y[order], 2)).max(initial=0) < NOISE * np.ptp(y)
    apart = abs(y[back] - np.interp(x[back], x[outward], y[outward]))
    is_apart = np.quantile(apart, 0.75) > NOISE / 2 * np.ptp(y)
    return bool(is_apart and not is_smooth and (_starts_again(x) or not (is_shuffled or is_stray)))


def curve_in(
    table: Table, x: Column | None, y: Column | None, branch: str | None
) -> tuple[Curve, tuple[int, int]]:
    """The curve in one run's file, and its columns."""
    axes = choose_axes(table, list(filter(table.is_numeric, table.columns)), x, y)
    return read_curve(table.numbers(axes[0]), table.numbers(axes[1]), branch, table.source), axes


def read_curve(x: np.ndarray, y: np.ndarray, branch: str | None, source: str) -> Curve:
    """One run's points in order of x. Those without a y stay, as NaN, to show the failure."""
    known, lost = np.isfinite(x) & np.isfinite(y), np.isfinite(x) & ~np.isfinite(y)
    if not known.any():
        return NO_CURVE
    kept = np.flatnonzero(known)[one_branch(x[known], y[known], branch, source)]
    kept = np.append(kept, np.flatnonzero(lost))
    grid, curve = averaged(x[kept], np.where(lost, np.nan, y)[kept])
    return grid, curve


def averaged(x: Float[np.ndarray, " m"], *columns: Float[np.ndarray, " m"]) -> list[np.ndarray]:
    """The distinct values of x in rising order, then the mean of each column at them."""
    grid, places, counts = np.unique(x, return_inverse=True, return_counts=True)
    return [grid, *(np.bincount(places, column) / counts for column in columns)]
