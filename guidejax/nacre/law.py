"""The mixed-mode trilinear cohesive law, in MPa and nm.

*Integrity* is 1 − D for the damage D: the share of its elastic stiffness that an interface keeps.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

JOULES_PER_M2_IN_MPA_NM = 1e-3
LEAST_OPENING = 1e-12  # It keeps a closed interface clear of 0 / 0.


class Mode(NamedTuple):
    """Traction against opening in one pure mode: elastic, hardening, then softening to zero."""

    yield_stress: Float[Array, " laws"]
    hardening_stress: Float[Array, " laws"]
    yield_opening: Float[Array, " laws"]
    hardening_opening: Float[Array, " laws"]
    softening_opening: Float[Array, " laws"]

    @property
    def stiffness(self) -> Float[Array, " laws"]:
        """The elastic slope, in MPa/nm."""
        return self.yield_stress / self.yield_opening

    @property
    def peak_stress(self) -> Float[Array, " laws"]:
        """The traction at which softening starts."""
        return self.yield_stress + self.hardening_stress

    @property
    def peak_integrity(self) -> Float[Array, " laws"]:
        """The share of the stiffness that is left when softening starts."""
        return self.peak_stress / (self.yield_opening + self.hardening_opening) / self.stiffness

    @property
    def energy(self) -> Float[Array, " laws"]:
        """The area under the law, G, in J/m²."""
        return (JOULES_PER_M2_IN_MPA_NM / 2) * (
            self.yield_stress * self.yield_opening
            + (self.yield_stress + self.peak_stress) * self.hardening_opening
            + self.peak_stress * self.softening_opening
        )

    def traction(self, past_yield: Float[Array, "... laws"]) -> Float[Array, "... laws"]:
        """The traction at an opening of `yield_opening + past_yield`."""
        hardening = self.yield_stress + self.hardening_stress / self.hardening_opening * past_yield
        remaining = self.hardening_opening + self.softening_opening - past_yield
        softening = self.peak_stress / self.softening_opening * remaining
        return jnp.maximum(jnp.minimum(hardening, softening), 0)


class Law(NamedTuple):
    """An interface's behaviour in opening and in sliding."""

    normal: Mode
    shear: Mode

    @staticmethod
    def of(parameters: Float[Array | np.ndarray, "10 laws"]) -> Law:
        """From the parameters in the order of `space().names`."""
        return Law(Mode(*parameters[:5]), Mode(*parameters[5:]))

    def integrity(
        self, separation: Float[Array, "... 2 points laws"]
    ) -> Float[Array, "... points laws"]:
        """1 − D at an (opening, sliding), had it never been larger (the paper's Eq. 7).

        Each mode is read at Δ = δy + the separation past yield, where it keeps T(Δ) / (k Δ) of its
        stiffness k. The two are averaged, weighted by their elastic tractions k δ.
        """
        normal, shear = self
        opening = jnp.maximum(separation[..., 0, :, :], LEAST_OPENING)
        sliding = jnp.abs(separation[..., 1, :, :])
        yield_ratio = jnp.maximum(opening / normal.yield_opening, sliding / shear.yield_opening)
        past_yield = jnp.sqrt(opening**2 + sliding**2) * jnp.maximum(1 - 1 / yield_ratio, 0)
        # The average is put over one denominator, since a division is slow.
        delta_n, delta_s = normal.yield_opening + past_yield, shear.yield_opening + past_yield
        kept = (
            opening * normal.traction(past_yield) * delta_s
            + sliding * shear.traction(past_yield) * delta_n
        )
        return kept / ((normal.stiffness * opening + shear.stiffness * sliding) * delta_n * delta_s)

    def traction(
        self,
        separation: Float[Array, "... 2 points laws"],
        integrity: Float[Array, "... points laws"],
    ) -> Float[Array, "... 2 points laws"]:
        """Normal and shear traction. A closed interface keeps its full normal stiffness."""
        closed = (jnp.arange(2)[:, None, None] == 0) & (separation < 0)
        stiffness = jnp.stack([self.normal.stiffness, self.shear.stiffness])[:, None]
        return separation * jnp.where(closed, 1, integrity[..., None, :, :]) * stiffness
