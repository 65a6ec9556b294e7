"""What a generator is asked for, and the features in which networks read it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from guidejax.thermal.ellipsoids import LEAST_GAP
from guidejax.thermal.fields import SIDE
from guidejax.thermal.maxwell import shape_of

# Conductivities are kept this far inside 0 and 1, where their logarithms would be infinite.
_CONDUCTIVITY_RANGE = 1e-3, 0.998
_ANY_DIMENSIONS_FEATURES = 10


class Condition(NamedTuple):
    """One request, or a batch of them along leading axes.

    Attributes:
        empty: The conductivities that the shape would have with empty pores; see `maxwell`.
        porosity: 0 leaves it free.
        gap: The least distance between pores, in pixels, before they are drawn.
        pores: How many.
    """

    empty: Float[Array, " d"]
    porosity: Float[Array, ""]
    pore_conductivity: Float[Array, ""]
    gap: Float[Array, ""]
    pores: Float[Array, ""]

    def log_resistance(self) -> Float[Array, " d"]:
        """log(1/k − 1), in which a pore's size and stretch act almost linearly."""
        return jnp.log(1 / jnp.clip(self.empty, *_CONDUCTIVITY_RANGE) - 1)

    def log_depolarising(self) -> Float[Array, " d"]:
        """The logarithms of the depolarising factors of the pore in Maxwell's formula."""
        return jnp.log(shape_of(jnp.clip(self.empty, *_CONDUCTIVITY_RANGE))[1])

    def shortfall(self) -> Float[Array, ""]:
        """How far the porosity is below Maxwell's, which is the most possible, in log odds.

        It is 0 for a free porosity. Pores make up for a shortfall by tilting or by clustering.
        """
        most = shape_of(jnp.clip(self.empty, *_CONDUCTIVITY_RANGE))[0][0]
        asked = jnp.where(self.porosity > 0, self.porosity, most)
        return jax.scipy.special.logit(most) - jax.scipy.special.logit(asked)

    def conductivity_features(self) -> Float[Array, " 2*d"]:
        """The conductivities, centred and scaled to about 1."""
        return jnp.concatenate([(self.empty - 0.7) / 0.2, (self.log_resistance() + 1) / 1.5])

    def setting_features(self) -> Float[Array, " features"]:
        """The rest of the request, scaled to about 1, for networks trained on mixed data."""
        dimensions, phase = len(self.empty), self.pore_conductivity
        contrast, root = (phase - 1) / (phase + 1), jnp.sqrt(phase)
        wall = 16 * (self.gap - LEAST_GAP) / SIDE[dimensions]
        features = [
            *(contrast, 2 * contrast**2 - 1, (root - 1) / (root + 1)),
            *(2.0 * (self.porosity > 0) - 1, 2 * self.shortfall(), jnp.tanh(6 * self.shortfall())),
            *(wall / 2, wall * self.pores ** (1 / dimensions) / 2),
            *(jnp.log(self.pores / 4), 2 / self.pores - 1),
        ]
        return jnp.concatenate([jnp.stack(features), self.log_depolarising() + 1])


def feature_counts(dimensions: int) -> tuple[int, int]:
    """The lengths of `conductivity_features` and `setting_features`."""
    return 2 * dimensions, _ANY_DIMENSIONS_FEATURES + dimensions
