"""What a user asks `generate` for, and how far an image is from it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.thermal.checks import require_between
from guidejax.thermal.fem import DIRECTIONS
from guidejax.thermal.fields import SIDE
from guidejax.thermal.synthetic import MAX_PORE_CONDUCTIVITY

POROSITY_TOLERANCE = 0.005
# Anything up to this gets the bound that it breaks, which says more than an error would.
MOST_CONDUCTIVITY = 1e6


@dataclass(frozen=True)
class Request:
    """The arguments of `generate` that describe the material. `porosity` is a range, or None."""

    conductivity: tuple[float, ...]
    pore_conductivity: float = 0.0
    porosity: tuple[float, float] | None = None
    min_wall: float | None = None

    @classmethod
    def checked(
        cls, conductivity: tuple[Any, ...], pore_conductivity: Any, porosity: Any, min_wall: Any
    ) -> Request:
        """From a user's arguments."""
        for name, value in zip(DIRECTIONS, conductivity, strict=False):
            require_between(f"{name} (relative to the solid's)", value, 0, MOST_CONDUCTIVITY)
        name = "pore_conductivity (relative to the solid's)"
        require_between(name, pore_conductivity, 0, MAX_PORE_CONDUCTIVITY)
        if min_wall is not None:
            require_between("min_wall (in pixels)", min_wall, 0, SIDE[len(conductivity)])
        return cls(
            tuple(map(float, conductivity)),
            float(pore_conductivity),
            None if porosity is None else _porosity_range(porosity),
            None if min_wall is None else float(min_wall),
        )

    @property
    def dimensions(self) -> int:
        """2 for images, 3 for volumes."""
        return len(self.conductivity)

    @property
    def noun(self) -> str:
        """What messages call one result."""
        return "image" if self.dimensions == 2 else "volume"

    @property
    def length_unit(self) -> str:
        """What messages measure walls in."""
        return "pixels" if self.dimensions == 2 else "voxels"

    @property
    def pixel_diagonal(self) -> float:
        """Drawing two pores in pixels can leave a wall that is this much thinner than their gap."""
        return self.dimensions**0.5

    @property
    def accepted_porosity(self) -> tuple[float, float]:
        """The range as it was given, or the tolerance either side of a single number."""
        low, high = self.porosity or (0, 1)
        return (low, high) if low < high else (low - POROSITY_TOLERANCE, low + POROSITY_TOLERANCE)

    def error(self, measured: Float[np.ndarray, "n d"]) -> Float[np.ndarray, " n"]:
        """The relative error in conductivity, in the worst direction."""
        return np.abs(measured / self.conductivity - 1).max(-1)

    def miss(
        self,
        measured: Float[np.ndarray, "n d"],
        porosity: Float[np.ndarray, " n"],
        tolerance: float,
    ) -> Float[np.ndarray, " n"]:
        """The error in conductivity or in porosity, whichever is worse. Up to 1 is acceptable."""
        low, high = self.accepted_porosity
        outside = np.maximum(low - porosity, porosity - high)
        in_porosity = 1 + outside / POROSITY_TOLERANCE if self.porosity else 0
        return np.maximum(self.error(measured) / tolerance, in_porosity)

    def __str__(self) -> str:
        extras = []
        if self.pore_conductivity:
            extras.append(f"a pore conductivity of {self.pore_conductivity:g}")
        if self.porosity:
            extras.append(f"a porosity of {spell_range(*self.porosity)}")
        if self.min_wall is not None:
            extras.append(f"walls of at least {self.min_wall:g} {self.length_unit}")
        listed = " and ".join([", ".join(extras[:-1]), extras[-1]] if extras[1:] else extras)
        return spell_conductivity(self.conductivity) + (f" with {listed}" if extras else "")


def spell_conductivity(values: Any, form: str = "g") -> str:
    """As in "kx = 0.5, ky = 0.8"."""
    return ", ".join(f"{name} = {k:{form}}" for name, k in zip(DIRECTIONS, values, strict=False))


def spell_range(low: float, high: float) -> str:
    """As in "0.2 to 0.3", or "0.2" if the ends are the same."""
    return f"{low:g}" if low == high else f"{low:g} to {high:g}"


def _porosity_range(porosity: Any) -> tuple[float, float]:
    is_list = isinstance(porosity, tuple | list) or np.ndim(porosity) > 0
    ends = tuple(porosity) if is_list else (porosity, porosity)
    for end in ends:
        require_between("porosity (0.3 is 30%)", end, 0, 1)
    if len(ends) != 2 or ends[0] > ends[1]:
        raise InputError(f"porosity must be a number, or a range (low, high), not {porosity!r}.")
    return float(ends[0]), float(ends[1])
