"""Users' numbers and grids, checked on entry."""

from typing import Any

import numpy as np
from jaxtyping import Float

from guidejax.errors import InputError

MAX_CURVE_POINTS = 20_000
SAME_POINT = 1e-2  # Of a step. Grids that were rounded for a file still count as the same.

Values = Any  # A NumPy or a JAX array.


def namespace(*arrays: Values) -> Any:
    """`jax.numpy` if any of the arrays is JAX's, else `numpy`."""
    spaces = [array.__array_namespace__() for array in arrays]
    return next((xp for xp in spaces if xp is not np), np)


def as_floats(
    values: Any, what: str, *, infinite: bool = False, missing: bool = False
) -> Float[np.ndarray, "..."]:
    """A float64 copy, with no infinity unless `infinite`, and no NaN unless `missing`."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        array = np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be a regular array of real numbers ({error}).") from None
    bad = (np.isnan(array) & (not missing)) | (np.isinf(array) & (not infinite))
    if bad.any():
        kind = "infinite" if missing else "NaN" if infinite else "NaN or infinite"
        first = np.argwhere(np.atleast_1d(bad))[0]
        place = f"row {first[0]}, column {first[1]}" if len(first) == 2 else f"index {first[0]}"
        raise InputError(
            f"{what}: {bad.sum()} {kind} value(s), "
            f"the first at {place} (counting from 0). Remove or replace them."
        )
    return array


def as_grid(grid: Any, points: int, what: str) -> tuple[Float[np.ndarray, " k"], np.ndarray]:
    """The grid in rising order, and the order that sorts the curve to match."""
    grid = as_floats(grid, f"The grid of {what}")
    if grid.shape != (points,):
        raise InputError(f"The grid has shape {grid.shape}, but {what} has {points} points.")
    order = np.argsort(grid, kind="stable")
    grid = grid[order]
    if (repeats := np.diff(grid) == 0).any():
        raise InputError(f"The grid of {what} holds {grid[1:][repeats][0]:g} more than once.")
    return grid, order


def interpolate(
    new: Float[np.ndarray, " m"], grid: Float[np.ndarray, " k"], values: Float[np.ndarray, "*n k"]
) -> Float[np.ndarray, "*n m"]:
    """Linear interpolation along the last axis. Next to an infinite value, it is infinite."""
    position = np.interp(new, grid, np.arange(len(grid)))
    nearest = position.round()
    step = np.gradient(new) if len(new) > 1 else 0
    same = abs(position - nearest) < SAME_POINT
    same &= abs(new - grid[nearest.astype(int)]) <= SAME_POINT * step
    position = np.where(same, nearest, position)
    left, right = np.floor(position).astype(int), np.ceil(position).astype(int)
    weight = np.where(left == right, 0.5, position - left)
    return (1 - weight) * values[..., left] + weight * values[..., right]
