"""The generator of images whose pores have any shape."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from guidejax.thermal.conditions import Condition, conductivity_feature_count
from guidejax.thermal.fields import SIDE, Field
from guidejax.thermal.layers import PATCH, from_patches, windows

# Saved weights were trained with every number in this file, and are stored in the order of their
# layers' names, so a change to either needs a new format.
WIDTH = 64
SHARED_NOISE, LOCAL_NOISE = 4, 2  # Random numbers for the whole image, and for each patch.
CONVOLUTIONS = 3
# Before training, the field's mean is kx + ky less this, in standard deviations. That gives about
# the porosity of random blobs with those conductivities.
LEVEL_OFFSET = 0.3


class Raster(NamedTuple):
    """A field of any shapes, known on a coarse grid."""

    values: Field

    def field(self, resolution: int | None = None) -> Field:
        """The field at the pixels, or on a coarser grid of `resolution` a side."""
        return jax.image.resize(self.values, (resolution or SIDE[2],) * 2, "cubic")


class FieldGenerator(nnx.Module):
    """Convolves a grid of noise into a field, and so assumes nothing about the pores' shape."""

    def __init__(self, resolution: int, rngs: nnx.Rngs):
        # Each convolution, and the painting, takes one patch off the side.
        self.side = resolution // PATCH + CONVOLUTIONS + 1
        self.noise_size = SHARED_NOISE + LOCAL_NOISE * self.side**2
        self.place = nnx.Param(jnp.zeros((self.side, self.side, WIDTH), jnp.float32))
        self.common = nnx.Linear(SHARED_NOISE + conductivity_feature_count(2), WIDTH, rngs=rngs)
        self.read = nnx.Linear(LOCAL_NOISE, WIDTH, rngs=rngs)
        layers = range(CONVOLUTIONS)
        self.convolutions = nnx.List([nnx.Linear(4 * WIDTH, WIDTH, rngs=rngs) for _ in layers])
        self.shifts = nnx.List([nnx.Linear(2 * WIDTH, WIDTH, rngs=rngs) for _ in layers])
        self.level = nnx.Linear(2 * WIDTH, 1, kernel_init=nnx.initializers.zeros, rngs=rngs)
        self.paint = nnx.Linear(4 * WIDTH, PATCH**2, rngs=rngs)

    def __call__(self, noise: Float[Array, " noise"], condition: Condition) -> Raster:
        shared, local = noise[:SHARED_NOISE], noise[SHARED_NOISE:]
        common = nnx.silu(self.common(jnp.concatenate([shared, condition.conductivity_features()])))
        grid = nnx.silu(self.read(local.reshape(self.side, self.side, -1)) + self.place[...])
        for convolve, shift in zip(self.convolutions, self.shifts, strict=True):
            # The grid's mean tells each place what the rest has drawn.
            context = shift(jnp.concatenate([common, grid.mean((0, 1))]))
            grid = nnx.silu(convolve(windows(grid)) + context)
        values = _smooth(from_patches(self.paint(windows(grid))))
        # Noise shapes the pores, but the condition sets how much of the image they take.
        learnt = self.level(jnp.concatenate([common, grid.mean((0, 1))]))[0]
        level = learnt + jnp.sum(condition.empty_conductivity) - LEVEL_OFFSET
        return Raster(jnp.tanh(values - values.mean() + level * values.std()))


def _smooth(values: Field) -> Field:
    """A binomial filter, which removes the seams between patches."""
    for _ in range(values.ndim):  # Each pass smooths the first axis, and transposes.
        padded = jnp.concatenate([values[:1], values, values[-1:]])
        values = (padded[:-2] + 2 * values + padded[2:]).T / 4
    return values
