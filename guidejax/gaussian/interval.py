"""The standard normal on an interval, accurate however far out in a tail.

JAX's own functions underflow or lose their gradient out there in float32, and evaluate several
branches each. Two polynomials, fitted here to SciPy's float64 functions, replace them.
Φ is the standard normal's distribution function, and φ its density.
"""

import math
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

Values = Float[Array, "..."]

ROOT_TWO_PI = math.sqrt(2 * math.pi)
LEAST_WIDTH = 1e-30  # Keeps the logarithm of an empty interval's mass finite.
# t = KNEE / (KNEE + x) maps x ≥ 0 onto (0, 1], where the scaled tail is nearly a polynomial.
KNEE = 4.0
# The range of √(−2 log p) over which the quantile is fitted: from the median to 400σ.
QUANTILE_RANGE = (math.sqrt(2 * math.log(2)), 400.0)
# By a float's size in bytes, the degrees at which each fit's error meets rounding.
TAIL_DEGREE = {4: 9, 8: 22}
QUANTILE_DEGREE = {4: 13, 8: 30}


class Interval(NamedTuple):
    """An interval of the standard normal, mirrored if need be so that most of it lies below 0.

    Probabilities are kept multiplied by exp(`log_scale`), so that none underflows.

    Attributes:
        mirrored: Whether the interval was mirrored.
        far, near: Its lower and upper end after that.
        log_scale: near²/2 if the whole interval lies below 0, and otherwise 0.
        far_tail: Φ(far), scaled.
        near_tail: Φ(−|near|), scaled.
        mass: Φ(near) − Φ(far), scaled.
    """

    mirrored: Bool[Array, "..."]
    far: Values
    near: Values
    log_scale: Values
    far_tail: Values
    near_tail: Values
    mass: Values

    @classmethod
    def of(cls, lower: Values, upper: Values) -> Interval:
        mirrored = lower + upper > 0
        far, near = jnp.where(mirrored, -upper, lower), jnp.where(mirrored, -lower, upper)
        mode = at_most(near, 0)
        far_tail, near_tail = _scaled_tail(-far, mode), _scaled_tail(abs(near), mode)
        mass = jnp.where(near < 0, near_tail, 1 - near_tail) - far_tail
        # Across a sliver that difference is all rounding, and the midpoint rule is exact. Their
        # errors, ε / width and width², are about equal at the cube root of ε.
        width = at_least(near - far, LEAST_WIDTH)
        sliver = width * (1 - mode) < 4 * jnp.finfo(width.dtype).eps ** (1 / 3)
        mass = jnp.where(sliver, width * (1 + mode * width / 2) / ROOT_TWO_PI, mass)
        return cls(mirrored, far, near, mode**2 / 2, far_tail, near_tail, mass)

    @property
    def log_mass(self) -> Values:
        """log(Φ(upper) − Φ(lower))."""
        return jnp.log(self.mass) - self.log_scale

    def densities(self) -> tuple[Values, Values]:
        """The truncated density φ(x) / (Φ(upper) − Φ(lower)), at the lower and the upper end.

        The first less the second is the truncated mean.
        """
        mode = at_most(self.near, 0)
        lower = jnp.where(self.mirrored, self.near, self.far)
        upper = jnp.where(self.mirrored, self.far, self.near)
        total = ROOT_TWO_PI * self.mass
        return density_ratio(lower, mode) / total, density_ratio(upper, mode) / total

    def quantile(self, share: Values) -> Values:
        """The value with `share` of the interval's mass below it."""
        share = jnp.where(self.mirrored, 1 - share, share)
        below = self.far_tail + share * self.mass
        above = self.near_tail + (1 - share) * self.mass
        positive = (self.near > 0) & (above < below)
        value = _tail_quantile(jnp.log(jnp.where(positive, above, below)) - self.log_scale)
        value = at_most(at_least(jnp.where(positive, -value, value), self.far), self.near)
        return jnp.where(self.mirrored, -value, value)


def mixture_score(first: Values, second: Values, log_odds: Values) -> Values:
    """Φ⁻¹((1 − w) Φ(first) + w Φ(second)), where w has these log odds."""
    log_shares = jax.nn.log_sigmoid(-log_odds), jax.nn.log_sigmoid(log_odds)
    tails = _log_tails(first), _log_tails(second)
    below, above = (
        jnp.logaddexp(log_shares[0] + tails[0][side], log_shares[1] + tails[1][side])
        for side in (0, 1)
    )
    return jnp.where(below < above, 1, -1) * _tail_quantile(jnp.minimum(below, above))


def density_ratio(x: Values, y: Values) -> Values:
    """φ(x) / φ(y), without subtracting one large square from another."""
    return jnp.exp((y - x) * (y + x) / 2)


def at_least(x: Values, least: ArrayLike) -> Values:
    """The greater of the two. On a CPU this is one instruction, and `jnp.maximum` is several."""
    return jnp.where(x < least, least, x)


def at_most(x: Values, most: ArrayLike) -> Values:
    """The lesser of the two, likewise."""
    return jnp.where(x > most, most, x)


def _log_tails(x: Values) -> tuple[Values, Values]:
    """log Φ(x) and log Φ(−x)."""
    lesser = jnp.log(_scaled_tail(abs(x), abs(x))) - x**2 / 2
    greater = jnp.log1p(-jnp.exp(lesser))
    return jnp.where(x < 0, lesser, greater), jnp.where(x < 0, greater, lesser)


def _scaled_tail(x: Values, mode: Values) -> Values:
    """Φ(−x) exp(mode²/2), for x ≥ |mode|."""
    fit = _evaluate(_tail_fit(x.dtype.itemsize), KNEE / (KNEE + x))
    # XLA stores a quotient that has several uses, but would compute a product anew for each.
    return fit * density_ratio(x, mode) / (KNEE + x)


def _tail_quantile(log_p: Values) -> Values:
    """Φ⁻¹(exp(log_p)), for p ≤ 1/2."""
    radius = jnp.sqrt(-2 * log_p)
    t = jax.lax.rsqrt(at_most(radius, QUANTILE_RANGE[1]))
    return _evaluate(_quantile_fit(log_p.dtype.itemsize), t) / radius - radius


def _evaluate(polynomial: Polynomial, x: Values) -> Values:
    """Horner's rule on the even and the odd powers apart, which a CPU works on side by side."""
    offset, slope = map(float, polynomial.mapparms())
    x = offset + slope * x
    square = x * x

    def horner(coefficients: list[float]) -> Values:
        value = jnp.full_like(x, coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            value = value * square + coefficient
        return value

    return horner(polynomial.coef[::2].tolist()) + x * horner(polynomial.coef[1::2].tolist())


@cache
def _tail_fit(itemsize: int) -> Polynomial:
    """(KNEE + x) Φ(−x) exp(x²/2), as a polynomial in t = KNEE / (KNEE + x)."""

    def exact(t: np.ndarray) -> np.ndarray:
        return KNEE / t * special.erfcx(KNEE * (1 / t - 1) / math.sqrt(2)) / 2

    fit = Chebyshev.interpolate(exact, TAIL_DEGREE[max(itemsize, 4)], (0, 1))
    return fit.convert(fit.domain, Polynomial)


@cache
def _quantile_fit(itemsize: int) -> Polynomial:
    """(Φ⁻¹(p) + ρ) ρ, where ρ = √(−2 log p), as a polynomial in t = 1 / √ρ."""

    def exact(t: np.ndarray) -> np.ndarray:
        return (special.ndtri_exp(-(t**-4) / 2) + t**-2) / t**2

    domain = np.array(QUANTILE_RANGE[::-1]) ** -0.5
    fit = Chebyshev.interpolate(exact, QUANTILE_DEGREE[max(itemsize, 4)], domain)
    return fit.convert(fit.domain, Polynomial)
