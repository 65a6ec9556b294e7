"""The Flax networks of `MLP` and `NeuralField`.

Importing Flax takes longer than loading a model, and a command that replays its traces needs no
network. So `mlp` and `field` import this module only when they trace or train one.
"""

from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from guidejax.surrogates.ensemble import INPUT_SCALE, LEAST_STD, Outputs, Sizes
from guidejax.surrogates.jumps import PLACE_OUTPUTS

FREQUENCY = 2.0  # The spread of a field's first rates along the curve, which spans -1 to 1.
BIAS_SPREAD = 0.3  # Of a field's first biases.
STEERING_GAIN = 0.3  # At first the design changes a field's trunk only a little.
FIRST_LOG_STD, MAX_LOG_STD_RISE = -2, 3  # A field's error starts small, and cannot overflow.


class Perceptron(nnx.Module):
    """A member of an `MLP`. Its last layer has a mean and an error for each point and branch."""

    def __init__(self, settings: Any, sizes: Sizes, rngs: nnx.Rngs):
        widths = sizes.features, *settings.widths
        self.hidden = nnx.List([nnx.Linear(*shape, rngs=rngs) for shape in pairwise(widths)])
        outputs = 2 * sizes.branches * sizes.points + (sizes.branches - 1) * PLACE_OUTPUTS
        self.head = nnx.Linear(widths[-1], outputs, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, x: Float[Array, "*n features"], frames: Float[Array, "2 b k"]) -> Outputs:
        shift, scale = frames
        for layer in self.hidden:
            x = nnx.silu(layer(x))
        mean, raw_std, place = jnp.split(self.head(x), [scale.size, 2 * scale.size], axis=-1)
        # Exponential below 0 and linear above, so that it is positive and cannot overflow.
        std = LEAST_STD + jnp.exp(jnp.minimum(raw_std, 0)) + jnp.where(raw_std > 0, raw_std, 0)
        shape = *x.shape[:-1], *scale.shape
        return Outputs(
            shift + scale * mean.reshape(shape),
            place if place.size else None,
            scale * std.reshape(shape),
        )


class Field(nnx.Module):
    """A member of a `NeuralField`. An encoder of the design steers a trunk along the curve."""

    def __init__(self, settings: Any, sizes: Sizes, rngs: nnx.Rngs):
        def layer(inputs: int, outputs: int, gain: float = 1, bias: float = BIAS_SPREAD) -> Any:
            kernel_init, bias_init = map(nnx.initializers.normal, (gain / inputs**0.5, bias))
            return nnx.Linear(
                inputs, outputs, kernel_init=kernel_init, bias_init=bias_init, rngs=rngs
            )

        width, branches, self.stride = settings.width, sizes.branches, settings.stride or 1
        widths = sizes.features, *settings.encoder
        self.encoder = nnx.List([layer(*shape) for shape in pairwise(widths)])
        # A shift for each of the trunk's layers, a gain on its last, and a level for each branch.
        steering = (settings.depth + 2) * width + branches + (branches - 1) * PLACE_OUTPUTS
        self.steer = layer(widths[-1], steering, STEERING_GAIN, 0)
        self.phases = nnx.Param(jax.random.normal(rngs.params(), (width,)))
        self.rates = nnx.Param(jax.random.normal(rngs.params(), (2 * width,)))
        self.trunk = nnx.List([layer(width, width) for _ in range(settings.depth)])
        # It is kept flat because Muon trains every matrix, and the last layer is left to Adam.
        self.head = nnx.Param(jnp.zeros(width * branches * (self.stride + 1)))
        self.log_std = nnx.Param(jnp.zeros(branches))

    def __call__(
        self, features: Float[Array, "*n features"], positions: Float[Array, "*#n p 2"]
    ) -> Outputs:
        """The raw outputs, not yet in their frames, at `stride` points from each position on."""
        width, branches = self.phases.size, self.log_std.size
        encoded = INPUT_SCALE * features
        for layer in self.encoder:
            encoded = nnx.silu(layer(encoded))
        steering = self.steer(encoded)[..., None, :]
        cuts = np.cumsum([width] * (len(self.trunk) + 2) + [branches])
        first_shift, *shifts, gain, level, place = jnp.split(steering, cuts, axis=-1)

        rates = FREQUENCY * self.rates[...].reshape(2, width)
        along = positions[..., :1] * rates[0] + positions[..., 1:] * rates[1]
        state = resonance(self.phases[...] + first_shift + along)
        for layer, shift in zip(self.trunk, shifts, strict=True):
            state = resonance(layer(state) + shift)

        to_std, to_values = jnp.split(self.head[...].reshape(width, -1), [branches], axis=1)
        values = ((state * (1 + gain)) @ to_values).reshape(*state.shape[:-2], -1, branches) + level
        # The error is read off the same state, but must not pull it away from the values.
        rise = jax.lax.stop_gradient(state) @ to_std + self.log_std[...]
        std = LEAST_STD + jnp.exp(jnp.minimum(rise, MAX_LOG_STD_RISE) + FIRST_LOG_STD)
        return Outputs(
            values.mT,
            place[..., 0, :] if branches > 1 else None,
            std.mT.repeat(self.stride, axis=-1),
        )


def resonance(x: Array) -> Array:
    """A field's activation: the real and the imaginary part of a pole, a peak and a swing.

    It measured better than SiLU and sine, and needs no transcendental function.
    """
    return (2 * x + 1) / (1 + x * x)
