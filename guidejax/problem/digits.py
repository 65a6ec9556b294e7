"""Designs written to the digits that matter."""

import numpy as np
from jaxtyping import Float

from guidejax.problem.chart import Chart
from guidejax.problem.region import Region

RESOLUTION = 300  # At its coarsest, a parameter's range still has this many steps.
LEAST_STEPS = 3  # Between a value and 0.
FULL_DIGITS = 13  # A parameter that an equality sets keeps all but the noise of the arithmetic.


def rounded(
    chart: Chart, cube: Float[np.ndarray, "n free"], extra: int
) -> Float[np.ndarray, "n d"]:
    """The designs at these points, with `extra` digits more than the coarsest sensible step."""
    region, vectors = chart.region, chart.vectors(cube)
    size = np.where(region.log, np.minimum(abs(vectors), region.unit), region.unit)
    # A small value must not become 0, which many a simulator cannot take.
    size = np.where(vectors == 0, size, np.minimum(size, RESOLUTION / LEAST_STEPS * abs(vectors)))
    short = _round_inside(
        region, vectors, extra - np.floor(np.log10(size / RESOLUTION)).astype(int)
    )
    # The equalities are solved again for the rounded values.
    offsets = short - region.origin
    solved = chart.complete(offsets, cube)
    largest = np.maximum(abs(solved + region.origin), np.where(region.log, size, region.unit))
    tidy = _round(solved + region.origin, FULL_DIGITS - np.ceil(np.log10(largest)).astype(int))
    return np.where(solved == offsets, short, tidy)


def _round_inside(
    region: Region, vectors: Float[np.ndarray, "n d"], decimals: np.ndarray
) -> Float[np.ndarray, "n d"]:
    """The nearest round value within the range. A fixed value, or a choice, stays as it is."""
    nearest = _round(vectors, decimals)
    inward = _round(nearest + np.sign(vectors - nearest) * 10.0**-decimals, decimals)
    starts, ends = (edges + region.origin[:, None] for edges in (region.starts, region.ends))

    def is_inside(values: Float[np.ndarray, "n d"]) -> np.ndarray:
        return ((values[..., None] >= starts) & (values[..., None] <= ends)).any(-1)

    short = np.where(is_inside(nearest), nearest, np.where(is_inside(inward), inward, vectors))
    return np.where(region.whole, vectors, short)


def _round(values: np.ndarray, decimals: np.ndarray) -> np.ndarray:
    """Python's own rounding gives the float that prints shortest, which NumPy's may miss."""
    return np.vectorize(lambda value, places: round(float(value), int(places)), otypes=[float])(
        values, decimals
    )
