"""Maxwell's formula for aligned ellipsoids, which carries a request from one phase to another.

With a porosity φ, pores of conductivity c, and depolarising factors Nᵢ that sum to 1,

    kᵢ = 1 + φ (c − 1) / (1 + (1 − φ) Nᵢ (c − 1)).

Any kx, ky and kz fix one φ and N, and so the conductivities of that geometry for any other c.
Generators are conditioned on those for c = 0, the *empty* conductivities, which describe the
geometry alone. The functions take NumPy or JAX arrays, with directions on the last axis.
"""

from typing import Any, NamedTuple

# A needle's factor along itself is 0. No shape has a lower one, but the formula can give it.
LEAST_DEPOLARISING = 1e-3
# The formula has poles where an empty conductivity is 0 or 1, so callers keep it in this range.
OPEN_RANGE = 1e-4, 1 - 1e-4


class Geometry(NamedTuple):
    """The formula's φ `(..., 1)` and N `(..., d)`."""

    porosity: Any
    depolarising: Any


def geometry_of(empty_conductivity: Any) -> Geometry:
    """The geometry that has these empty conductivities.

    For c = 0 the formula is 1 − Nᵢ = φ / (1 − φ) × kᵢ / (1 − kᵢ), whose sum over i is d − 1.
    """
    conductivity_odds = empty_conductivity / (1 - empty_conductivity)
    porosity_odds = (empty_conductivity.shape[-1] - 1) / conductivity_odds.sum(-1, keepdims=True)
    depolarising = (1 - porosity_odds * conductivity_odds).clip(LEAST_DEPOLARISING)
    return Geometry(porosity_odds / (1 + porosity_odds), depolarising)


def filled(empty_conductivity: Any, pore_conductivity: Any) -> Any:
    """The conductivities of the same geometry once its pores conduct."""
    porosity, depolarising = geometry_of(empty_conductivity)
    excess = pore_conductivity - 1
    estimate = 1 + porosity * excess / (1 + (1 - porosity) * depolarising * excess)
    # With empty pores the answer is exact, also where a factor was clipped.
    return (pore_conductivity == 0) * empty_conductivity + (pore_conductivity != 0) * estimate


def emptied(conductivity: Any, pore_conductivity: Any) -> Any:
    """The inverse of `filled`, for conductivities strictly between those of the two phases."""
    excess = pore_conductivity - 1
    normalised = (conductivity - 1) / excess
    porosity = equivalent_porosity(normalised, pore_conductivity)
    return 1 - 1 / (1 / porosity - (1 / normalised - 1 / porosity) / excess)


def equivalent_porosity(normalised: Any, pore_conductivity: Any) -> Any:
    """φ `(..., 1)` from the normalised conductivities pᵢ = (kᵢ − 1) / (c − 1).

    Summing the formula over i gives φ = (c − 1 + d) / (c − 1 + ∑ 1 / pᵢ).
    """
    excess = pore_conductivity - 1
    return (excess + normalised.shape[-1]) / (excess + (1 / normalised).sum(-1, keepdims=True))
