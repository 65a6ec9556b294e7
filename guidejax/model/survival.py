"""The chance that a run gives a curve at all, and does not fail.

It is (1 − ε) Φ(f(x)), averaged over a Gaussian process f. The process marks the regions where runs
fail, and the rate ε takes the failures that come at random, as from a lost machine.
"""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax.scipy.special import log_ndtr
from jaxtyping import Array, Float

from guidejax.storage.trees import stored_as
from guidejax.surrogates.matern import matern


@stored_as("survival")
class Survival(eqx.Module):
    """f has the mean `offset + k @ weights` and the variance `prior − |shrink @ k|²`.

    Here k holds the Matérn kernel's values between `features * rates` and the anchors.
    """

    rates: Float[Any, " features"]
    anchors: Float[Any, "m features"]
    weights: Float[Any, " m"]
    shrink: Float[Any, "m m"]
    offset: Float[Any, ""]
    prior: Float[Any, ""]
    accident_rate: Float[Any, ""]

    def __call__(self, features: Float[Array, " features"]) -> Float[Array, ""]:
        """The log probability. The mean of Φ(f) is Φ(mean / √(1 + variance))."""
        kernel = matern(((features * self.rates - self.anchors) ** 2).sum(-1), jnp)
        variance = jnp.maximum(self.prior - ((self.shrink @ kernel) ** 2).sum(), 0)
        score = (self.offset + kernel @ self.weights) / jnp.sqrt(1 + variance)
        return jnp.log1p(-self.accident_rate) + log_ndtr(score)
