"""Linear finite elements, one to a pixel or voxel, applied without a matrix.

An element's energy is a weighted sum of the squared temperature drops between its corners. Taking
the drops first keeps float32 accurate. Axes are in the array's order, (z,) y, x.
"""

from itertools import combinations, product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Elements = Float[Array, "*elements"]
Nodes = Float[Array, "*nodes"]
Gradient = Float[Array | np.ndarray, " axes"]
Corner = tuple[int, ...]
Shape = tuple[int, ...]

# By the number of dimensions, then by the number of axes along which two corners differ: minus
# the entry of the unit element's stiffness matrix. A cube's is 0 for the two ends of an edge.
CONDUCTANCE = {2: {1: 1 / 6, 2: 1 / 3}, 3: {2: 1 / 12, 3: 1 / 12}}


class Temperature(NamedTuple):
    """T(x) = fluctuation(x) + gradient · x. They are kept apart, since their sum loses digits."""

    fluctuation: Nodes
    gradient: Gradient | None = None

    def drop(self, start: Corner, end: Corner, shape: Shape) -> Array:
        """T(x + start) − T(x + end), for every x in a grid of this shape."""
        drop = _window(self.fluctuation, start, shape) - _window(self.fluctuation, end, shape)
        if self.gradient is None:
            return drop
        offsets = [a - b for a, b in zip(start, end, strict=True)]
        return drop + sum(step * self.gradient[axis] for axis, step in enumerate(offsets) if step)


def net_outflow(padded_conductivity: Elements, padded_temperature: Temperature) -> Nodes:
    """The heat that leaves each node: K T, for the stiffness matrix K.

    Args:
        padded_conductivity: That of every element that touches a node, so it has one more entry
            than the nodes along each axis.
        padded_temperature: It has one more node at each end of each axis.
    """
    shape = tuple(side - 1 for side in padded_conductivity.shape)
    node = (1,) * len(shape)

    def through(element: Corner) -> Nodes:
        corners = product(*((start, start + 1) for start in element))
        return _window(padded_conductivity, element, shape) * sum(
            conductance * padded_temperature.drop(node, corner, shape)
            for corner in corners
            if (conductance := _conductance(node, corner))
        )

    first, *others = map(through, product((0, 1), repeat=len(shape)))
    return sum(others, first)


def gradient_product(one: Temperature, other: Temperature) -> Elements:
    """The integral of ∇T₁ · ∇T₂ over each element."""
    shape = tuple(side - 1 for side in one.fluctuation.shape)
    first, *others = (
        conductance * one.drop(a, b, shape) * other.drop(a, b, shape)
        for a, b in combinations(product((0, 1), repeat=len(shape)), 2)
        if (conductance := _conductance(a, b))
    )
    return sum(others, first)


def centre_gradient(values: Nodes) -> Float[Array, "*elements axes"]:
    """The gradient at the centre of each element."""
    shape = tuple(side - 1 for side in values.shape)
    corners = product((0, 1), repeat=values.ndim)
    terms = [_window(values, at, shape)[..., None] * (2 * jnp.array(at) - 1) for at in corners]
    return 2 * jnp.mean(jnp.stack(terms), 0)


def _conductance(one: Corner, other: Corner) -> float:
    return CONDUCTANCE[len(one)].get(sum(a != b for a, b in zip(one, other, strict=True)), 0)


def _window(values: Array, start: Corner, shape: Shape) -> Array:
    return jax.lax.slice(values, start, [at + side for at, side in zip(start, shape, strict=True)])
