"""What a generator is asked for, and the features in which networks read it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.special import logit
from jaxtyping import Array, Float

from guidejax.thermal.ellipsoids import LEAST_GAP
from guidejax.thermal.fields import SIDE
from guidejax.thermal.maxwell import Geometry, geometry_of

# Saved weights were trained with every number in this file, so a change needs a new format. Those
# that have no name only centre a feature and scale it to about 1.

# Conductivities are kept this far inside 0 and 1, where their logarithms would be infinite.
CONDUCTIVITY_RANGE = 1e-3, 0.998


class Condition(NamedTuple):
    """A request as the networks read it, or a batch of them along leading axes.

    Attributes:
        empty_conductivity: What the image would conduct with empty pores; see `maxwell`.
        porosity: 0 leaves it free.
        gap: The least distance between pores, in pixels, before they are drawn.
        pore_count: A float, like the rest.
    """

    empty_conductivity: Float[Array, " d"]
    porosity: Float[Array, ""]
    pore_conductivity: Float[Array, ""]
    gap: Float[Array, ""]
    pore_count: Float[Array, ""]

    @property
    def dimensions(self) -> int:
        """2 for images, 3 for volumes."""
        return self.empty_conductivity.shape[-1]

    def log_resistance(self) -> Float[Array, " d"]:
        """log(1/k − 1), in which a pore's size and stretch act almost linearly."""
        return jnp.log(1 / jnp.clip(self.empty_conductivity, *CONDUCTIVITY_RANGE) - 1)

    def log_depolarising(self) -> Float[Array, " d"]:
        """The logarithms of the depolarising factors of the pore in Maxwell's formula."""
        return jnp.log(self._geometry().depolarising)

    def porosity_deficit(self) -> Float[Array, ""]:
        """How far the porosity is below Maxwell's, which is the most possible, in log odds.

        It is 0 for a free porosity. Pores make up for a deficit by tilting or by clustering.
        """
        most = self._geometry().porosity[0]
        return logit(most) - logit(jnp.where(self.porosity > 0, self.porosity, most))

    def conductivity_features(self) -> Float[Array, " 2*d"]:
        """The empty conductivities, as every network reads them."""
        centred = (self.empty_conductivity - 0.7) / 0.2
        return jnp.concatenate([centred, (self.log_resistance() + 1) / 1.5])

    def setting_features(self) -> Float[Array, " 10+d"]:
        """The rest of the condition, as networks that are trained on mixed data read it."""
        contrast = (self.pore_conductivity - 1) / (self.pore_conductivity + 1)
        root, deficit = jnp.sqrt(self.pore_conductivity), self.porosity_deficit()
        extra_gap = 16 * (self.gap - LEAST_GAP) / SIDE[self.dimensions]
        of_phase = contrast, 2 * contrast**2 - 1, (root - 1) / (root + 1)
        of_porosity = 2.0 * (self.porosity > 0) - 1, 2 * deficit, jnp.tanh(6 * deficit)
        of_gap = extra_gap / 2, extra_gap * self.pore_count ** (1 / self.dimensions) / 2
        of_count = jnp.log(self.pore_count / 4), 2 / self.pore_count - 1
        numbers = jnp.stack([*of_phase, *of_porosity, *of_gap, *of_count])
        return jnp.concatenate([numbers, self.log_depolarising() + 1])

    def _geometry(self) -> Geometry:
        return geometry_of(jnp.clip(self.empty_conductivity, *CONDUCTIVITY_RANGE))


def conductivity_feature_count(dimensions: int) -> int:
    """The length of `Condition.conductivity_features`."""
    return 2 * dimensions


def setting_feature_count(dimensions: int) -> int:
    """The length of `Condition.setting_features`."""
    return 10 + dimensions
