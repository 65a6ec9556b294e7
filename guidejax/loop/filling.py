"""The first designs of a loop that has no model yet: the centre, then an even spread."""

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree
from scipy.stats import qmc

from guidejax.problem.chart import Chart
from guidejax.problem.digits import rounded
from guidejax.problem.draws import draw
from guidejax.problem.space import Space

# Candidates for each design, since constraints refuse some and discrete parameters repeat some.
OVERSAMPLING = 16
EXTRA_DIGITS = 1  # Beyond the fewest that `rounded` gives, so that the spread stays even.
SAME_DESIGN = 1e-6  # Of each parameter's range. Designs that lie nearer are the same.


def fill_space(
    space: Space, n: int, tried: Float[np.ndarray, "t d"], skip: int, seed: int
) -> Float[np.ndarray, "m d"]:
    """Up to `n` designs that are not among those `tried`: the centre, then a Sobol sequence.

    Any first part of the sequence is spread evenly. So a later call, which is told to `skip` the
    designs handed out so far, fills the holes that they left.
    """
    chart, rng = Chart.of(space), np.random.default_rng(seed)
    wanted = n + max(skip, len(tried))
    cube = qmc.Sobol(chart.dimension, rng=rng).random_base2((OVERSAMPLING * wanted).bit_length())
    cube = cube[chart.violation(cube) == 0]
    if space.prior is not None or len(cube) < wanted:
        cube = draw(chart, OVERSAMPLING * wanted, rng)
    # The centre was the first of the designs to skip.
    cube = np.vstack([_centre(chart, cube), np.roll(cube, -max(skip - 1, 0), axis=0)])
    vectors = _untried(chart, cube[: 2 * wanted], tried)  # Rounding is slow, and these often do.
    if len(vectors) < n:
        vectors = _untried(chart, cube, tried)
    return vectors[:n]


def _centre(chart: Chart, allowed: Float[np.ndarray, "n free"]) -> Float[np.ndarray, "1 free"]:
    """The middle of every range or, if a constraint rules that out, the nearest allowed point."""
    middle = np.full((1, chart.dimension), 0.5)
    if chart.violation(middle)[0] == 0:
        return middle
    return allowed[[np.linalg.norm(allowed - middle, axis=1).argmin()]]


def _untried(
    chart: Chart, cube: Float[np.ndarray, "n free"], tried: Float[np.ndarray, "t d"]
) -> Float[np.ndarray, "m d"]:
    """The distinct, new designs at these points, with short digits where the constraints allow."""
    short = rounded(chart, cube, EXTRA_DIGITS)
    is_allowed = chart.region.violation(short - chart.region.origin) == 0
    vectors = np.where(is_allowed[:, None], short, chart.vectors(cube))
    vectors = vectors[np.sort(np.unique(vectors, axis=0, return_index=True)[1])]
    if not len(tried):
        return vectors
    ranges = np.ptp(np.vstack([vectors, tried]), axis=0)
    unit = np.where(ranges > 0, ranges, 1)
    return vectors[KDTree(tried / unit).query(vectors / unit)[0] > SAME_DESIGN]
