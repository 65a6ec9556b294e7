"""Genz's separation of variables (Eqs. 13 to 17 of the GUIDe paper), in log space.

With the factor's loadings L and scales s, variable i is mᵢ + sᵢ eᵢ. Its shift mᵢ = Σⱼ Lᵢⱼ zⱼ
depends only on the pivots before it, so its bounds are bounds on one standard normal:

    aᵢ = (c lowerᵢ − mᵢ) / sᵢ − μᵢ        bᵢ = (c upperᵢ − mᵢ) / sᵢ − μᵢ

Here c is the stretch, and μ the tilt, which is 0 for all but the pivots. At a point u of the unit
cube, the pivots are drawn in turn within their bounds, and the point gets a weight w:

    zᵢ = μᵢ + Φ⁻¹((1 − uᵢ) Φ(aᵢ) + uᵢ Φ(bᵢ))
    log w = Σᵢ log(Φ(bᵢ) − Φ(aᵢ)) − Σᵢ μᵢ (zᵢ − μᵢ / 2)

The probability of the box is the mean of w over the cube.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from guidejax.gaussian.cholesky import OrderedFactor
from guidejax.gaussian.covariance import dot
from guidejax.gaussian.interval import Interval
from guidejax.gaussian.substitution import substitute


class Integrand(NamedTuple):
    """A box in the factor's order, and the n points at which to weigh it.

    Attributes:
        lower, upper: Standardised bounds.
        uniforms: The points u, with a coordinate for each pivot.
        stretch: A factor c on the bounds at each point, which makes a scale mixture.
        tilt: The mean μ with which each pivot's normal is drawn.
    """

    lower: Float[Array, " k"]
    upper: Float[Array, " k"]
    factor: OrderedFactor
    uniforms: Float[Array, "r n"]
    stretch: Float[Array, " n"]
    tilt: Float[Array, " r"]

    def weigh(self) -> tuple[Float[Array, "r n"], Float[Array, " n"]]:
        """The draws z and log w at each point."""
        draws, log_weights = self._draw_pivots()
        rest = Interval.of(*self.conditional_bounds(draws, slice(len(draws), None)))
        return draws, log_weights + rest.log_mass.sum(0)

    def conditional_bounds(
        self, draws: Float[Array, "r n"], variables: slice
    ) -> tuple[Float[Array, "m n"], Float[Array, "m n"]]:
        """a + μ and b + μ of some variables, at each point."""
        shift = dot(self.factor.loadings[variables], draws)
        precision = 1 / self.factor.scale[variables, None]
        a = (self.lower[variables, None] * self.stretch - shift) * precision
        b = (self.upper[variables, None] * self.stretch - shift) * precision
        return a, b

    def _draw_pivots(self) -> tuple[Float[Array, "r n"], Float[Array, " n"]]:
        """The draws, and the pivots' terms of log w."""
        r = self.factor.pivots
        if not r:
            return self.uniforms, jnp.zeros_like(self.stretch)

        def draw(shift: Array, constants: Array, uniform: Array) -> tuple[Array, Array]:
            lower, upper, precision, tilt = constants
            a, b = ((end * self.stretch - shift) * precision - tilt for end in (lower, upper))
            interval = Interval.of(a, b)
            z = tilt + interval.quantile(uniform)
            return z, interval.log_mass

        constants = jnp.stack(
            [self.lower[:r], self.upper[:r], 1 / self.factor.scale[:r], self.tilt], axis=1
        )
        draws, log_masses = substitute(self.factor.loadings[:r], draw, constants, self.uniforms)
        untilting = dot(self.tilt, self.tilt) / 2 - dot(self.tilt, draws)
        return draws, log_masses.sum(0) + untilting
