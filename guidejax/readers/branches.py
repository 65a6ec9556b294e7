"""Whether a file's points are one curve, or a loop or several curves, and which to keep."""

import numpy as np
from jaxtyping import Bool, Float, Int

from guidejax.readers.messages import refusal

BRANCHES = ("loading", "unloading", "all")
NOISE = 0.05  # A step back in x, or a kink in y, of up to this share of its span means nothing.
OTHER_PATH = 0.025  # On a way back, a quarter of the points are off by this share of y's span.
OTHER_CURVE = 0.2  # Values at one x that differ by this share of y's span are different curves.
SHUFFLED_STEP = 1 / 6  # Of the span of x: half of the mean step between points in random order.
SHUFFLED_ROUGHNESS = 1.2  # Sorting shuffled points lengthens the path of y by no more than this.
SHORT_CURVE = 8  # With fewer points, only one may be out of place; with more, two.

Values = Float[np.ndarray, " m"]


def one_branch(x: Values, y: Values, branch: str | None, source: str) -> Int[np.ndarray, " kept"]:
    """The points to keep, in order of x. Several curves, or a loop, need a `branch`."""
    if branch not in (None, *BRANCHES):
        raise refusal(f"Give --branch one of {', '.join(BRANCHES)}, not {branch!r}.")
    order = np.argsort(x, kind="stable")
    if branch == "all" or (branch != "unloading" and (np.diff(x) > 0).all()):
        return order
    turn = abs(x - x[0]).argmax()
    onward = x if x[turn] > x[0] else -x
    lag = (np.maximum.accumulate(onward) - onward) / (np.ptp(x) or 1)  # Behind the farthest x yet.
    if branch == "loading":  # Of several cycles, this is their envelope.
        is_loading = (np.arange(len(x)) <= turn) & (lag <= NOISE)
        return order[is_loading[order]] if lag.max() > NOISE else order
    if branch == "unloading":
        if lag[turn:].max() <= NOISE:
            raise refusal(f"{source} has no unloading branch: x does not turn back.")
        return order[order >= turn]
    if _has_second_path(x, y, order, lag):
        raise refusal(
            f"{source} holds several curves or a loop: x turns back from "
            f"{x[(lag > NOISE).argmax() - 1]:g} and y takes another path. Of a loading and "
            "unloading loop, keep one with --branch 'loading' or 'unloading'. If it is a second "
            "curve, choose one with --lines, or average them with --branch 'all'. If the axes are "
            "the other way round, give --x and --y."
        )
    if _are_interleaved(x[order], y[order]):
        raise refusal(
            f"{source} holds several curves: most values of x recur with another y. Keep one, tell "
            "them apart with --run, or average them with --branch 'all'."
        )
    return order


def _has_second_path(x: Values, y: Values, order: np.ndarray, lag: Values) -> bool:
    """Whether the points that lag behind make a path of their own, and are not just unsorted."""
    outward = order[lag[order] == 0]
    back = (lag > NOISE) & (x >= x[outward[0]]) & (x <= x[outward[-1]])
    if not back.any():
        return False
    distances = abs(y[back] - np.interp(x[back], x[outward], y[outward]))
    # Sorted, two paths zigzag, whereas one curve that was saved in pieces is smooth again.
    is_smooth = abs(np.diff(y[order], 2)).max(initial=0) < NOISE * np.ptp(y)
    if is_smooth or np.quantile(distances, 0.75) <= OTHER_PATH * np.ptp(y):
        return False
    return _starts_again(x) or not (_is_shuffled(x, y, order) or _are_strays(back, order))


def _starts_again(x: Values) -> bool:
    """Whether x crosses most of its range in one direction several times, and does nothing else."""
    steps = np.diff(x)
    jumps_back = steps * np.sign(np.median(steps)) < -NOISE * np.ptp(x)
    pieces = np.split(x, np.flatnonzero(jumps_back) + 1)
    return len(pieces) > 1 and all(len(p) > 2 and np.ptp(p) > np.ptp(x) / 2 for p in pieces)


def _is_shuffled(x: Values, y: Values, order: np.ndarray) -> bool:
    """Whether x jumps about at random, mostly without repeating, as digitised points may."""
    crossings = abs(np.diff(x)).sum() / np.ptp(x)  # A loop has two.
    is_random = crossings > max(2, SHUFFLED_STEP * len(x)) and len(np.unique(x)) > len(x) / 2
    sorted_path, saved_path = abs(np.diff(y[order])).sum(), abs(np.diff(y)).sum()
    return bool(is_random and sorted_path <= SHUFFLED_ROUGHNESS * saved_path)


def _are_strays(back: Bool[np.ndarray, " m"], order: np.ndarray) -> bool:
    """Whether a point or two are out of place, or two rows are swapped, and x then goes on."""
    are_few = back.sum() <= (1 if len(back) < SHORT_CURVE else 2)
    is_swap = (order != np.arange(len(order))).sum() == 2
    return bool(not back[-1] and (are_few or is_swap))


def _are_interleaved(x: Values, y: Values) -> bool:
    """Whether sorted points disagree at most values of x. Such curves never turn back."""
    starts = np.unique(x, return_index=True)[1]
    spreads = np.maximum.reduceat(y, starts) - np.minimum.reduceat(y, starts)
    return bool(np.median(spreads) > OTHER_CURVE * np.ptp(y))
