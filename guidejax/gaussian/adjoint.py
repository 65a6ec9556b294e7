"""The gradient of Genz's estimate, log p = log mean w, in the notation of `genz.py`.

Automatic differentiation would keep every intermediate of the recursion, and costs twenty times
the value. The adjoint here keeps only the draws, and recomputes the rest in bulk. It is the exact
derivative of the estimate, with the points, the order and the tilt held fixed.

Write x̄ (`x_bar`) for ∂ log p / ∂x. Since d log p = Σ ω d log w over the points, with
ω = w / Σ w, each point starts from its ω. A bound aᵢ or bᵢ then acts on log w in two ways.

1. Through its variable's mass. With f(x) = φ(x) / (Φ(b) − Φ(a)), the truncated density,

       ∂ log w / ∂a = −f(a)                    ∂ log w / ∂b = f(b)

2. For a pivot, through its draw. Differentiating Φ(z − μ) = (1 − u) Φ(a) + u Φ(b) gives

       ∂z/∂a = (1 − u) φ(a) / φ(z − μ)         ∂z/∂b = u φ(b) / φ(z − μ)

Together, with z̄ = 0 for a variable that is no pivot,

    āᵢ = −ω f(aᵢ) + z̄ᵢ ∂zᵢ/∂aᵢ                 b̄ᵢ = ω f(bᵢ) + z̄ᵢ ∂zᵢ/∂bᵢ

The shift mᵢ moves both bounds, and a draw moves the shift of every later variable:

    m̄ᵢ = −(āᵢ + b̄ᵢ) / sᵢ                       z̄ⱼ = Σᵢ Lᵢⱼ m̄ᵢ − ω μⱼ

L is strictly lower triangular, so this is solved from the last variable to the first. Sums over
the points then give

    lower_barᵢ = Σ c āᵢ / sᵢ        upper_barᵢ = Σ c b̄ᵢ / sᵢ        L̄ᵢⱼ = Σ m̄ᵢ zⱼ

Scaling lowerᵢ, upperᵢ, sᵢ and row i of L alike changes nothing, which gives s̄ with no such sum:

    sᵢ s̄ᵢ = −(lowerᵢ lower_barᵢ + upperᵢ upper_barᵢ + Σⱼ Lᵢⱼ L̄ᵢⱼ)

`cholesky.correlation_gradient` takes L̄ and s̄ on to the correlation.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from guidejax.gaussian.cholesky import correlation_gradient
from guidejax.gaussian.covariance import dot
from guidejax.gaussian.genz import Integrand
from guidejax.gaussian.interval import Interval, at_most, density_ratio
from guidejax.gaussian.substitution import substitute

# The derivatives ā and b̄ of some variables, at each point.
BoundsBar = tuple[Float[Array, "m n"], Float[Array, "m n"]]


def gradient(
    integrand: Integrand, draws: Float[Array, "r n"], log_weights: Float[Array, " n"]
) -> tuple[Float[Array, " k"], Float[Array, " k"], Float[Array, "k r"]]:
    """The derivatives of log p by the bounds and by the pivots' columns of the correlation."""
    factor, r = integrand.factor, len(draws)
    weights = jax.nn.softmax(log_weights)
    a_bar, b_bar = _through_masses(*integrand.conditional_bounds(draws, slice(r, None)), weights)
    parts = [(a_bar, b_bar)]
    if r:
        from_rest = -dot((factor.loadings[r:] / factor.scale[r:, None]).T, a_bar + b_bar)
        parts.insert(0, _through_pivots(integrand, draws, weights, from_rest))
    lower_bar = jnp.concatenate([dot(a, integrand.stretch) for a, _ in parts]) / factor.scale
    upper_bar = jnp.concatenate([dot(b, integrand.stretch) for _, b in parts]) / factor.scale
    if not r:
        return lower_bar, upper_bar, factor.loadings
    loadings_bar = -jnp.concatenate([dot(a + b, draws.T) for a, b in parts]) / factor.scale[:, None]
    scale_bar = integrand.lower * lower_bar + integrand.upper * upper_bar
    scale_bar = -(scale_bar + (factor.loadings * loadings_bar).sum(1)) / factor.scale
    return lower_bar, upper_bar, correlation_gradient(factor, loadings_bar, scale_bar)


def _through_masses(a: Array, b: Array, weights: Float[Array, " n"]) -> BoundsBar:
    """−ω f(a) and ω f(b)."""
    at_a, at_b = Interval.of(a, b).densities()
    return -weights * at_a, weights * at_b


def _through_pivots(
    integrand: Integrand,
    draws: Float[Array, "r n"],
    weights: Float[Array, " n"],
    from_rest: Float[Array, "r n"],
) -> BoundsBar:
    """The pivots' ā and b̄, given the part of z̄ that comes from the other variables."""
    r, tilt, uniforms = len(draws), integrand.tilt[:, None], integrand.uniforms
    a, b = (end - tilt for end in integrand.conditional_bounds(draws, slice(r)))
    a_bar, b_bar = _through_masses(a, b, weights)
    # A draw never moves faster than its bound, though rounding far out in a tail may say so.
    by_a = at_most((1 - uniforms) * density_ratio(a, draws - tilt), 1)
    by_b = at_most(uniforms * density_ratio(b, draws - tilt), 1)

    def carry_back(from_later: Array, direct: Array, slope: Array) -> tuple[Array, Array]:
        draw_bar = direct + from_later
        return slope * draw_bar, draw_bar

    # z̄ = coupling @ (ā + b̄) − ω μ, and the part of ā + b̄ that holds z̄ is left to the recursion.
    coupling = -(integrand.factor.loadings[:r] / integrand.factor.scale[:r, None]).T
    direct = from_rest + dot(coupling, a_bar + b_bar) - tilt * weights
    _, draws_bar = substitute(coupling[::-1, ::-1], carry_back, direct[::-1], (by_a + by_b)[::-1])
    return a_bar + draws_bar[::-1] * by_a, b_bar + draws_bar[::-1] * by_b
