"""The Wiener and Hashin–Shtrikman bounds, which no material of two phases can break.

They hold for `conductivity`, since a sample and its mirror images make a periodic cell that has
the same kx, ky and kz as its principal values.
"""

import numpy as np
from jaxtyping import Float

from guidejax.thermal.maxwell import equivalent_porosity
from guidejax.thermal.request import Request, spell_range

Values = Float[np.ndarray, " d"]

_TINY = 1e-9  # Keeps the formulas off their poles, where a conductivity is that of one phase.


def broken_bound(request: Request, tolerance: float) -> str | None:
    """Why no material comes within `tolerance` of the request, or None if the bounds allow one."""
    phase = request.pore_conductivity
    lowest, highest = np.outer([1 - tolerance, 1 + tolerance], request.conductivity)
    least, most = np.clip(request.accepted_porosity, 0, 1)
    if not _within_wiener(lowest, highest, phase, least, most):
        return _wiener_reason(request)
    if phase == 1:
        return None
    # Conductivities nearer the solid's need less of the second phase, and the others allow more.
    nearer, further = (lowest, highest) if phase > 1 else (highest, lowest)
    wiener = wiener_porosities(nearer, phase)[0], wiener_porosities(further, phase)[1]
    if wiener[0] > wiener[1]:
        return (
            "They differ too much for the Wiener bounds, which at any porosity keep them between "
            "those of layers in series and in parallel."
        )
    low = max(wiener[0], hashin_shtrikman_porosities(nearer, phase)[0])
    high = min(wiener[1], hashin_shtrikman_porosities(further, phase)[1])
    if low > high:
        return "No porosity brings them within the Hashin–Shtrikman bounds."
    if low > most or high < least:
        return (
            "The Hashin–Shtrikman and Wiener bounds allow these conductivities, to within the "
            f"tolerance, only at a porosity of {low:.3f} to {high:.3f}."
        )
    return None


def wiener_conductivities(porosity: float, phase: float) -> tuple[float, float]:
    """Those of layers in series and in parallel, which are the least and the most possible."""
    series = phase / (porosity + (1 - porosity) * phase) if porosity else 1.0
    return series, 1 + porosity * (phase - 1)


def wiener_porosities(conductivity: Values, phase: float) -> tuple[float, float]:
    """The least and most porosity at which every conductivity is within Wiener's bounds."""
    parallel = _progress(conductivity, phase)
    series = parallel * phase / (1 + parallel * (phase - 1))
    return np.minimum(parallel, series).max(), np.maximum(parallel, series).min()


def hashin_shtrikman_porosities(conductivity: Values, phase: float) -> tuple[float, float]:
    """The least and most porosity, by the bounds' anisotropic form.

    Maxwell's formula attains both: the most porosity with the solid as the matrix, and the least
    with the phases exchanged.
    """
    progress = _progress(conductivity, phase)
    least = 1 - equivalent_porosity(1 - progress, 1 / phase).item() if phase else 0.0
    return least, equivalent_porosity(progress, phase).item()


def _progress(conductivity: Values, phase: float) -> Values:
    return np.clip((conductivity - 1) / (phase - 1), _TINY, 1 - _TINY)


def _within_wiener(lowest: Values, highest: Values, phase: float, *porosities: float) -> bool:
    extremes = [wiener_conductivities(porosity, phase) for porosity in porosities]
    return highest.min() >= np.min(extremes) and lowest.max() <= np.max(extremes)


def _wiener_reason(request: Request) -> str:
    porosities, phase = request.porosity or (0, 1), request.pore_conductivity
    extremes = [wiener_conductivities(porosity, phase) for porosity in porosities]
    where = (
        f"at a porosity of {spell_range(*porosities)}" if request.porosity else "at any porosity"
    )
    reason = (
        f"The Wiener bounds keep each conductivity between {np.min(extremes):.4g} and "
        f"{np.max(extremes):.4g} {where}."
    )
    if max(request.conductivity) > max(1, phase):
        reason += " Conductivities are relative to the solid's: divide yours by it."
    return reason
