"""The Wiener and Hashin–Shtrikman bounds, which no material of two phases can break.

They hold for `conductivity`, since a sample and its mirror images make a periodic cell that has
the same kx, ky and kz as its principal values.
"""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from guidejax.thermal.maxwell import equivalent_porosity
from guidejax.thermal.request import Request, spell_range

Conductivities = Float[np.ndarray, " d"]

_OFF_POLE = 1e-9  # The formulas have poles where a conductivity is that of one phase.


def broken_bound(request: Request, tolerance: float) -> str | None:
    """Why no material comes within `tolerance` of the request, or None if the bounds allow one."""
    lowest, highest = np.outer([1 - tolerance, 1 + tolerance], request.conductivity)
    porosities = np.clip(request.accepted_porosity, 0, 1)
    series, parallel = wiener_conductivities(porosities, request.pore_conductivity)
    if highest.min() < series or lowest.max() > parallel:
        return _wiener_reason(request)
    if request.pore_conductivity == 1:  # The porosity then makes no difference.
        return None
    # Conductivities nearer the solid's need less of the second phase, and the others allow more.
    nearer, further = (lowest, highest) if request.pore_conductivity > 1 else (highest, lowest)
    return _porosity_reason(request, nearer, further)


def wiener_conductivities(
    porosities: Iterable[float], pore_conductivity: float
) -> tuple[float, float]:
    """The least and the most that any material conducts, at any of these porosities φ.

    They are those of layers in series, 1 / (1 − φ + φ / c), and in parallel, 1 − φ + φ c.
    """
    c, values = pore_conductivity, []
    for porosity in porosities:
        series = c / (porosity + (1 - porosity) * c) if porosity else 1.0
        values += [series, 1 + porosity * (c - 1)]
    return min(values), max(values)


def wiener_porosities(
    conductivity: Conductivities, pore_conductivity: float
) -> tuple[float, float]:
    """The least and most porosity at which every conductivity is within Wiener's bounds."""
    parallel = _normalised(conductivity, pore_conductivity)
    series = parallel * pore_conductivity / (1 + parallel * (pore_conductivity - 1))
    return np.minimum(parallel, series).max(), np.maximum(parallel, series).min()


def hashin_shtrikman_porosities(
    conductivity: Conductivities, pore_conductivity: float
) -> tuple[float, float]:
    """The least and most porosity, by the bounds' anisotropic form.

    Maxwell's formula attains both: the most porosity with the solid as the matrix, and the least
    with the phases exchanged.
    """
    normalised = _normalised(conductivity, pore_conductivity)
    most = equivalent_porosity(normalised, pore_conductivity).item()
    if pore_conductivity == 0:  # Cracks block heat with no volume at all.
        return 0.0, most
    return 1 - equivalent_porosity(1 - normalised, 1 / pore_conductivity).item(), most


def _normalised(conductivity: Conductivities, pore_conductivity: float) -> Conductivities:
    """0 for the solid's conductivity, and 1 for the pores'."""
    return np.clip((conductivity - 1) / (pore_conductivity - 1), _OFF_POLE, 1 - _OFF_POLE)


def _wiener_reason(request: Request) -> str:
    """The explanation for a conductivity that lies outside Wiener's bounds."""
    porosities = request.porosity or (0, 1)
    series, parallel = wiener_conductivities(porosities, request.pore_conductivity)
    where = f"a porosity of {spell_range(*porosities)}" if request.porosity else "any porosity"
    reason = (
        f"At {where}, each conductivity lies between {series:.4g} and {parallel:.4g}, as for "
        "layers in series and in parallel (the Wiener bounds)."
    )
    if max(request.conductivity) > max(1, request.pore_conductivity):
        reason += " Conductivities are relative to the solid's: divide yours by it."
    return reason


def _porosity_reason(
    request: Request, nearer: Conductivities, further: Conductivities
) -> str | None:
    """Why no accepted porosity suits all the conductivities at once, or None if one does."""
    least = wiener_porosities(nearer, request.pore_conductivity)[0]
    most = wiener_porosities(further, request.pore_conductivity)[1]
    if least > most:
        return (
            "They differ by more than layers in series and in parallel do, at any porosity (the "
            "Wiener bounds)."
        )
    least = max(least, hashin_shtrikman_porosities(nearer, request.pore_conductivity)[0])
    most = min(most, hashin_shtrikman_porosities(further, request.pore_conductivity)[1])
    if least > most:
        return "No porosity allows them together (the Hashin–Shtrikman bounds)."
    low, high = request.accepted_porosity
    if least > high or most < low:
        return (
            f"These conductivities need a porosity of {least:.3f} to {most:.3f} (the "
            "Hashin–Shtrikman and Wiener bounds, widened by the tolerance)."
        )
    return None
