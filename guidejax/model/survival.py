"""The chance that a run gives a curve at all, learnt from those that failed.

It is (1 − ε) Φ(f(x)). The Gaussian process f finds the regions where runs fail, and the rate ε
takes the failures that come at random, as from a lost machine. Expectation propagation fits f,
and gives each run's probability with that run left out, by which the kernel is chosen.
"""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax.scipy.special import log_ndtr
from jaxtyping import Array, Float

from guidejax.storage.trees import stored_as
from guidejax.surrogates.gp import matern


@stored_as("survival")
class Survival(eqx.Module):
    """f has the mean `offset + k @ weights` and the variance `prior − |shrink @ k|²`.

    Here k holds the kernel's values between a design and the anchors.
    """

    rates: Float[Any, " features"]
    anchors: Float[Any, "m features"]
    weights: Float[Any, " m"]
    shrink: Float[Any, "m m"]
    offset: Float[Any, ""]
    prior: Float[Any, ""]
    accident_rate: Float[Any, ""]

    def __call__(self, features: Float[Array, " features"]) -> Float[Array, ""]:
        """The log probability."""
        kernel = matern(((features * self.rates - self.anchors) ** 2).sum(-1), jnp)
        variance = jnp.maximum(self.prior - ((self.shrink @ kernel) ** 2).sum(), 0)
        score = (self.offset + kernel @ self.weights) / jnp.sqrt(1 + variance)
        return jnp.log1p(-self.accident_rate) + log_ndtr(score)
