"""The standard normal on an interval, accurate however far out in a tail.

JAX's own functions underflow or lose their gradient out there in float32, and evaluate several
branches each. Two polynomials, fitted here to SciPy's float64 functions, replace them.
"""

import math
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

Values = Float[Array, "..."]

_LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)
_MILLS_KNEE = 4.0
_DEPTHS = (math.sqrt(2 * math.log(2)), 400.0)  # The range of sqrt(-2 log p) that is fitted.


class Interval(NamedTuple):
    """An interval, mirrored if need be so that its nearer end is `near` and `far <= -|near|`.

    `below` and `mass` are Φ(far) and Φ(near) − Φ(far), both times exp(`depth`).
    """

    mirrored: Array
    far: Values
    near: Values
    depth: Values
    below: Values
    above: Values
    mass: Values

    @classmethod
    def of(cls, lower: Values, upper: Values) -> "Interval":
        mirrored = lower + upper > 0
        far, near = jnp.minimum(lower, -upper), jnp.minimum(upper, -lower)
        edge = jnp.minimum(near, 0)
        below = _mills(-far) * _exp((edge - far) * (edge + far) / 2)
        above = _mills(abs(near)) * _exp(-(jnp.maximum(near, 0) ** 2) / 2)
        mass = jnp.where(near < 0, above, 1 - above) - below
        # Across a sliver the difference above is all rounding, and the midpoint rule is exact.
        width = jnp.maximum(near - far, 1e-30)
        sliver = width * (1 - edge) < 4 * jnp.finfo(width.dtype).eps ** (1 / 3)
        mass = jnp.where(sliver, width * (1 + edge * width / 2) / math.exp(_LOG_ROOT_TAU), mass)
        return cls(mirrored, far, near, edge**2 / 2, below, above, mass)

    @property
    def log_mass(self) -> Values:
        return jnp.log(self.mass) - self.depth

    def densities(self) -> tuple[Values, Values]:
        """The truncated density at the lower and at the upper end."""
        edge = jnp.minimum(self.near, 0)
        far, near = (
            _exp((edge - end) * (edge + end) / 2 - _LOG_ROOT_TAU) / self.mass
            for end in (self.far, self.near)
        )
        return jnp.where(self.mirrored, near, far), jnp.where(self.mirrored, far, near)

    def quantile(self, share: Values) -> Values:
        """The point with `share` of the interval's mass below it."""
        share = jnp.where(self.mirrored, 1 - share, share)
        left = self.below + share * self.mass
        right = self.above + (1 - share) * self.mass
        past_centre = (self.near > 0) & (right < left)
        point = _tail_quantile(jnp.log(jnp.where(past_centre, right, left)) - self.depth)
        point = jnp.clip(jnp.where(past_centre, -point, point), self.far, self.near)
        return jnp.where(self.mirrored, -point, point)


def mixture_score(first: Values, second: Values, log_odds: Values) -> Values:
    """Φ⁻¹ of the mixture of Φ(first) and Φ(second), with `log_odds` for the second."""
    log_shares = jax.nn.log_sigmoid(-log_odds), jax.nn.log_sigmoid(log_odds)
    tails = _log_tails(first), _log_tails(second)
    below, above = (
        jnp.logaddexp(log_shares[0] + tails[0][side], log_shares[1] + tails[1][side])
        for side in (0, 1)
    )
    return jnp.where(below < above, 1, -1) * _tail_quantile(jnp.minimum(below, above))


def _log_tails(x: Values) -> tuple[Values, Values]:
    """log Φ(x) and log Φ(−x)."""
    lesser = jnp.log(_mills(abs(x))) - x**2 / 2
    greater = jnp.log1p(-_exp(lesser))
    return jnp.where(x < 0, lesser, greater), jnp.where(x < 0, greater, lesser)


def _exp(exponent: Values) -> Values:
    """exp, flushed to zero well before its products could turn subnormal and slow."""
    return jnp.where(exponent > -50, jnp.exp(jnp.maximum(exponent, -50)), 0)


def _mills(x: Values) -> Values:
    """Φ(−x) exp(x²/2), for x ≥ 0."""
    t = _MILLS_KNEE / (_MILLS_KNEE + x)
    return t * _horner(_mills_fit(x.dtype.itemsize), t)


def _tail_quantile(log_p: Values) -> Values:
    """Φ⁻¹(exp(log_p)), for p ≤ 1/2."""
    depth = jnp.sqrt(-2 * log_p)
    t = jax.lax.rsqrt(jnp.minimum(depth, _DEPTHS[1]))
    return _horner(_quantile_fit(log_p.dtype.itemsize), t) / depth - depth


def _horner(polynomial: Polynomial, x: Values) -> Values:
    shift, stretch = map(float, polynomial.mapparms())
    x = shift + stretch * x
    value = jnp.full_like(x, polynomial.coef[-1])
    for coefficient in polynomial.coef[-2::-1].tolist():
        value = value * x + coefficient
    return value


@cache
def _mills_fit(size: int) -> Polynomial:
    def exact(t: np.ndarray) -> np.ndarray:
        return special.erfcx(_MILLS_KNEE * (1 / t - 1) / math.sqrt(2)) / (2 * t)

    fit = Chebyshev.interpolate(exact, 9 if size <= 4 else 22, (0, 1))
    return fit.convert(fit.domain, Polynomial)


@cache
def _quantile_fit(size: int) -> Polynomial:
    def exact(t: np.ndarray) -> np.ndarray:
        return (special.ndtri_exp(-(t**-4) / 2) + t**-2) / t**2

    domain = np.array(_DEPTHS[::-1]) ** -0.5
    fit = Chebyshev.interpolate(exact, 13 if size <= 4 else 30, domain)
    return fit.convert(fit.domain, Polynomial)
