"""From draws of a margin to the probability that it is at least 0, smoothly or by counting."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from guidejax.problem.arrays import Values

LOGISTIC_RATE = np.pi / 3**0.5  # That of the logistic distribution with a variance of 1.
DECISIVE = 20.0  # Log odds that make a draw all but certain.
TAIL_WIDTH = 0.3  # Of the spread: how fast a counted probability falls beyond the last draw.
LEAST_WIDTH = 1e-6


class Margins(NamedTuple):
    """Draws of a margin, each of which is unsure by a further `variance`."""

    draws: Float[Any, "*runs n"]
    variance: Float[Any, "*runs"]

    @property
    def spread(self) -> Float[Values, "*runs"]:
        return (typical_deviation(self.draws) ** 2 + self.variance + 1e-30) ** 0.5

    def log_holds(self, smoothing: float) -> Float[Array, " n"]:
        """For each draw, the log probability that its margin is at least 0.

        Each becomes a logistic kernel, `smoothing` times as wide as their spread. They are drawn
        together by as much, so that the mixture keeps their variance. With no smoothing a draw
        simply holds or fails, and how far it fails only ranks hopeless designs.
        """
        draws, deviation = self.draws, typical_deviation(self.draws)
        if smoothing:
            draws -= (1 - (1 - smoothing**2) ** 0.5) * deviations(draws)
        variance = (smoothing * deviation) ** 2 + self.variance
        width = jnp.where(variance > 0, variance, (TAIL_WIDTH * deviation) ** 2)
        log_odds = LOGISTIC_RATE * draws * jax.lax.rsqrt(width + LEAST_WIDTH**2)
        decided = jnp.where(draws >= 0, DECISIVE, -DECISIVE)
        return jax.nn.log_sigmoid(log_odds + jnp.where(variance > 0, 0, decided))


def deviations(draws: Float[Values, "*runs n"]) -> Float[Values, "*runs n"]:
    """The draws less their mean. If all are equal it is exactly 0, whatever the rounding."""
    apart = draws - draws[..., :1]
    return apart - apart.mean(-1, keepdims=True)


def typical_deviation(draws: Float[Values, "*runs n"]) -> Float[Values, "*runs"]:
    """A Gaussian's σ from the mean absolute deviation, which a few wild draws do not rule."""
    return abs(deviations(draws)).mean(-1) * (np.pi / 2) ** 0.5


def log_mean_exp(values: Float[Array, "*m n"]) -> Float[Array, "*m"]:
    top = jax.lax.stop_gradient(values.max(-1, keepdims=True))
    return jnp.minimum(top[..., 0] + jnp.log(jnp.exp(values - top).mean(-1)), 0)
