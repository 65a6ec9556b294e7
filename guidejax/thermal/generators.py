"""Which generator a model has. Each maps noise and a condition to a layout, which draws a field."""

from dataclasses import dataclass

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from guidejax.runtime.batching import batch_map
from guidejax.storage.trees import stored_as
from guidejax.thermal.conditions import Condition
from guidejax.thermal.ellipsoid_generator import EllipsoidGenerator
from guidejax.thermal.ellipsoids import Ellipsoids
from guidejax.thermal.field_generator import FieldGenerator, Raster
from guidejax.thermal.mapping import map_images

Generator = EllipsoidGenerator | FieldGenerator
Layout = Ellipsoids | Raster

DRAWN_A_CALL = {2: 4, 3: 1}  # By dimensions. A call for one small image would be mostly overhead.


@stored_as("thermal architecture")
@dataclass(frozen=True)
class Architecture:
    """All that decides the shapes of the networks.

    Attributes:
        pores: How many ellipses or ellipsoids there are, or None for pores of any shape.
        resolution: The side of the fields that the critic reads.
        is_mixed: The networks also read the second phase, the porosity, the gap and the count,
            which may then be anything up to `pores`.
    """

    pores: int | None
    resolution: int
    dimensions: int = 2
    is_mixed: bool = False

    def generator(self, rngs: nnx.Rngs) -> Generator:
        """An untrained generator."""
        if self.pores is None:
            return FieldGenerator(self.resolution, rngs)
        return EllipsoidGenerator(self.dimensions, self.pores, self.is_mixed, rngs)


def lay_out(generator: Generator, noise: Float[Array, " noise"], condition: Condition) -> Layout:
    """Run the generator, at a precision that draws the same image on any device."""
    with jax.default_matmul_precision("highest"):
        return generator(noise, condition)


def draw_images(
    generator: Generator, noise: Float[np.ndarray, "n noise"], conditions: Condition
) -> Bool[np.ndarray, "n *sides"]:
    """The binary image for each row of noise and its condition."""
    inputs = jax.tree.map(lambda values: np.asarray(values, np.float32), (noise, conditions))
    chunk = DRAWN_A_CALL[conditions.dimensions]
    return batch_map(_draw, inputs, generator, chunk=chunk, vectorised=True)


def _draw(inputs: tuple[Array, Condition], generator: Generator) -> Bool[Array, "n *sides"]:
    return map_images(lambda one: lay_out(generator, *one).field() > 0, inputs)
