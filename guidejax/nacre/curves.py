"""Stress–strain curves: their grid, their properties and the band that the paper judges by."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike

from guidejax.errors import InputError
from guidejax.problem.target import Target

STRAIN = np.linspace(0, 4, 100)
"""The applied strains, in %, at which every curve is given."""
STRAIN.flags.writeable = False

# The paper's band leaves free the strains within this share of the failure strain, since the drop
# is so steep that the smallest shift of it would leave any band.
FRACTURE_WINDOW = 0.13
GPA_IN_MPA_PER_PERCENT = 10  # A modulus of 1 GPa adds 10 MPa for each 1% of strain.


def properties(curves: ArrayLike) -> pd.DataFrame:
    """The properties of one curve or of `(n, 100)`, in MPa on `STRAIN`. NaN rows stay NaN.

    Returns:
        A row a curve: `modulus` (GPa, over the first step), `strength` (MPa), `toughness` (MPa,
        the area under the curve) and `failure_strain` (%, the midpoint of the step in which stress
        first falls below half its peak; NaN if it never does).
    """
    stress = _on_grid(curves)
    strength = stress.max(1)
    is_past_peak = np.arange(len(STRAIN)) > stress.argmax(1)[:, None]
    fallen = is_past_peak & (stress < strength[:, None] / 2)
    return pd.DataFrame(
        {
            "modulus": (stress[:, 1] - stress[:, 0]) / STRAIN[1] / GPA_IN_MPA_PER_PERCENT,
            "strength": strength,
            "toughness": np.trapezoid(stress, STRAIN / 100),
            "failure_strain": np.where(
                fallen.any(1), STRAIN[fallen.argmax(1)] - STRAIN[1] / 2, np.nan
            ),
        }
    )


def target(curve: ArrayLike, tolerance: Any = "10%") -> Target:
    """A band around a curve on `STRAIN`, with the points within 13% of its failure strain free.

    Args:
        tolerance: As for `Target`. A share is one of the curve's strength.
    """
    stress = _on_grid(curve)
    if len(stress) != 1:
        raise InputError(f"A target is one curve, but {len(stress)} were given.")
    width = Target(stress[0], tolerance, STRAIN).tolerance
    failure = properties(stress)["failure_strain"].item()
    free = np.abs(STRAIN - failure) <= FRACTURE_WINDOW * failure
    return Target(stress[0], np.where(free, np.inf, width), STRAIN)


def _on_grid(curves: ArrayLike) -> Float[np.ndarray, "n 100"]:
    try:
        stress = np.atleast_2d(np.asarray(curves, float))
    except (TypeError, ValueError) as error:
        raise InputError(f"A curve must be an array of stresses in MPa ({error}).") from None
    if stress.shape[1:] != STRAIN.shape:
        raise InputError(
            f"A curve needs one stress for each of the {len(STRAIN)} strains in nacre.STRAIN, "
            f"but the shape given is {np.shape(curves)}. Interpolate it onto that grid."
        )
    return stress
