"""Maxwell's formula for aligned ellipsoids, which carries a request from one phase to another.

With a share φ of a phase of conductivity c, and depolarising factors Nᵢ that sum to 1,

    kᵢ = 1 + φ (c − 1) / (1 + (1 − φ) Nᵢ (c − 1)).

Any kx, ky and kz fix one φ and N, and so the conductivities of that shape for any other c.
Generators are conditioned on those for c = 0, the *empty* conductivities, which describe the
geometry alone. The functions take NumPy or JAX arrays, with directions on the last axis.
"""

from typing import Any

# A needle's factor along itself is 0. No shape has a lower one, but the formula can give it.
LEAST_FACTOR = 1e-3


def shape_of(empty: Any) -> tuple[Any, Any]:
    """The porosity `(..., 1)` and the depolarising factors that give these empty conductivities."""
    ease = empty / (1 - empty)
    odds = (empty.shape[-1] - 1) / ease.sum(-1, keepdims=True)
    return odds / (1 + odds), (1 - odds * ease).clip(LEAST_FACTOR)


def filled(empty: Any, pore_conductivity: Any) -> Any:
    """The conductivities of the same shape once its pores conduct."""
    porosity, factors = shape_of(empty)
    excess = pore_conductivity - 1
    estimate = 1 + porosity * excess / (1 + (1 - porosity) * factors * excess)
    # With empty pores the answer is exact, also where a factor was clipped.
    return (pore_conductivity == 0) * empty + (pore_conductivity != 0) * estimate


def emptied(conductivity: Any, pore_conductivity: Any) -> Any:
    """The inverse of `filled`, for conductivities strictly between those of the two phases."""
    excess = pore_conductivity - 1
    progress = (conductivity - 1) / excess
    porosity = equivalent_porosity(progress, pore_conductivity)
    return 1 - 1 / (1 / porosity - (1 / progress - 1 / porosity) / excess)


def equivalent_porosity(progress: Any, pore_conductivity: Any) -> Any:
    """The formula's φ `(..., 1)`, given how far each k lies from 1 towards c: (k − 1) / (c − 1)."""
    excess = pore_conductivity - 1
    return (excess + progress.shape[-1]) / (excess + (1 / progress).sum(-1, keepdims=True))
