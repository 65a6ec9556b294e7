"""Putting a simulator's curve, which may have an x of its own, on the grid of the runs."""

import numpy as np

from guidejax.errors import InputError
from guidejax.loop.gaps import FINE_ROUNDING, given_points
from guidejax.problem.arrays import interpolate
from guidejax.problem.responses import Response
from guidejax.readers.curves import Curve, read_curve

LONE_POINT_STEP = 1e-3  # Of its x. It stands in for the step of a grid with one point.


def own_curve(values: np.ndarray) -> Curve | None:
    """The x and y of a response that was given as both."""
    if values.ndim != 2 or len(values) != 2 or not values.size:
        return None
    return read_curve(values[0], values[1], None, "The simulated curve")


def as_number(values: np.ndarray) -> np.ndarray | None:
    """The one number in a response. A table of points may repeat it for every x."""
    is_repeated = values.ndim == 2 and len(values) == 2 and values.size and not np.ptp(values[1])
    return np.asarray(values.flat[-1]) if values.size == 1 or is_repeated else None


def on_grid(values: np.ndarray, response: Response) -> np.ndarray:
    """A response as the runs have it, with NaN at the points that the simulator left out."""
    # Where the grid had to be sorted, values without their x could be read back to front.
    grid, needs_x = response.grid, response.reordered
    if grid is None:
        if (number := as_number(values)) is None:
            raise InputError(f"It must be one number, not shape {values.shape}.")
        return number
    if np.atleast_2d(values).shape == (1, len(grid)) and not needs_x:
        return values.ravel()
    if (curve := own_curve(values)) is None:
        bare = "" if needs_x else f"{len(grid)} values, one for each x of the runs, or "
        raise InputError(f"The simulator must return {bare}(x, y), not shape {values.shape}.")
    x, y = curve
    steps = np.gradient(grid) if len(grid) > 1 else LONE_POINT_STEP * abs(grid)
    reach = FINE_ROUNDING * steps
    if not ((grid >= x[0] - reach) & (grid <= x[-1] + reach)).any():
        raise InputError(
            f"The simulated curve runs from x = {x[0]:g} to {x[-1]:g}, and the runs from "
            f"{grid[0]:g} to {grid[-1]:g}. Check the units of x."
        )
    if not (given := given_points(grid, x, reach)).any():
        raise InputError("The simulated curve leaves out every x of the runs.")
    return np.where(given, interpolate(grid, x, y), np.nan)
