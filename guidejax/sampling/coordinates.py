"""From free coordinates, in which a flat prior is standard logistic, to others and back."""

import math
from typing import Any

from jaxtyping import Float

from guidejax.runtime.control import numerics, special

FARTHEST = 8.0  # In normal coordinates. The prior holds under 1e-15 beyond it.


def to_cube(position: Float[Any, "*n"]) -> Float[Any, "*n"]:
    return (1 + numerics().tanh(position / 2)) / 2


def from_cube(cube: Float[Any, "*n"]) -> Float[Any, "*n"]:
    return numerics().log(cube / (1 - cube))


def to_normal(position: Float[Any, "*n"]) -> Float[Any, "*n"]:
    """z = Φ⁻¹(sigmoid(u)), computed from the nearer tail, which keeps its digits."""
    xp = numerics()
    odds = xp.exp(-abs(position))
    return xp.sign(position) * xp.minimum(-special().ndtri(odds / (1 + odds)), FARTHEST)


def from_normal(normal: Float[Any, "*n"]) -> Float[Any, "*n"]:
    """u = logit(Φ(z))."""
    xp = numerics()
    tail = special().erfc(xp.minimum(abs(normal), FARTHEST) / 2**0.5) / 2
    return -xp.sign(normal) * from_cube(tail)


def stretch(position: Float[Any, "*n"], normal: Float[Any, "*n"]) -> Float[Any, "*n"]:
    """du / dz, which is the ratio of the prior's densities in the two coordinates."""
    return numerics().exp(-(normal**2) / 2 - _log_logistic(position)) / math.sqrt(2 * math.pi)


def flat_log_prior(position: Float[Any, "*n d"]) -> Float[Any, "*n"]:
    """The log density, in free coordinates, of a uniform draw from the cube."""
    return _log_logistic(position).sum(-1)


def _log_logistic(position: Float[Any, "*n"]) -> Float[Any, "*n"]:
    xp = numerics()
    return -abs(position) - 2 * xp.log(1 + xp.exp(-abs(position)))
