"""Linear finite elements, one to a pixel or voxel, applied without a matrix.

An element's energy is a weighted sum of the squared temperature drops between its corners. Taking
the drops first keeps float32 accurate. Axes are in the array's order, (z,) y, x.
"""

from itertools import combinations, product
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Elements = Float[Array, "*elements"]
Nodes = Float[Array, "*nodes"]
Corner = tuple[int, ...]

# By the number of dimensions, then by the number of axes along which two corners differ: minus
# the entry of the unit element's stiffness matrix. A cube's is 0 for the two ends of an edge.
CONDUCTANCE = {2: {1: 1 / 6, 2: 1 / 3}, 3: {2: 1 / 12, 3: 1 / 12}}


def net_outflow(around: Elements, padded: Nodes, gradient: Any = None) -> Nodes:
    """The heat that leaves each node, K T, where T is `padded` plus a uniform `gradient`.

    Args:
        around: The conductivity of every element that touches a node, so one more than the nodes
            along each axis.
        padded: The temperatures, with one more node at each end of each axis.
    """
    shape, middle = tuple(side - 2 for side in padded.shape), (1,) * padded.ndim

    def through(element: Corner) -> Nodes:
        corners = product(*((start, start + 1) for start in element))
        return _window(around, element, shape) * sum(
            weight * _drop(padded, middle, corner, shape, gradient)
            for corner in corners
            if (weight := _conductance(middle, corner))
        )

    first, *others = map(through, product((0, 1), repeat=padded.ndim))
    return sum(others, first)


def gradient_product(one: tuple[Nodes, Any], other: tuple[Nodes, Any]) -> Elements:
    """The integral of ∇T₁ · ∇T₂ over each element. Each T is values plus a uniform gradient."""
    shape = tuple(side - 1 for side in one[0].shape)
    first, *others = (
        weight * _drop(one[0], a, b, shape, one[1]) * _drop(other[0], a, b, shape, other[1])
        for a, b in combinations(product((0, 1), repeat=len(shape)), 2)
        if (weight := _conductance(a, b))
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


def _drop(values: Nodes, start: Corner, end: Corner, shape: Corner, gradient: Any) -> Array:
    drop = _window(values, start, shape) - _window(values, end, shape)
    if gradient is None:
        return drop
    steps = [a - b for a, b in zip(start, end, strict=True)]
    return drop + sum(step * gradient[axis] for axis, step in enumerate(steps) if step)


def _window(values: Array, start: Corner, shape: Corner) -> Array:
    return jax.lax.slice(values, start, [at + side for at, side in zip(start, shape, strict=True)])
