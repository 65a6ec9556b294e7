"""Steady heat conduction on an image, with one bilinear element a pixel.

The left edge is held at 1, the right at 0, and the other two are insulated. Conjugate gradients
run without a matrix, preconditioned by the exact inverse of the uniform problem.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

Pixels = Float[Array, "rows columns"]
Nodes = Float[Array, "rows+1 columns+1"]

# Below this share of the best conductor's energy, the tolerance is absolute: 0 has no digits.
ENERGY_FLOOR = 1e-6


class Flow(NamedTuple):
    """The solution for heat that flows along the columns' axis."""

    conductivity: Float[Array, ""]
    converged: Bool[Array, ""]
    iterations: Int[Array, ""]
    temperature: Nodes


class _Iterate(NamedTuple):
    temperature: Nodes
    residual: Nodes
    direction: Nodes
    alignment: Float[Array, ""]
    energy: Float[Array, ""]
    error: Float[Array, ""]
    steps: Int[Array, ""]


def conduct(local: Pixels, tolerance: float | Array, max_iterations: int | Array) -> Flow:
    """Solve for the flow from left to right, given each pixel's conductivity.

    The effective conductivity comes from the dissipated energy. The solution makes that energy
    stationary, so its error is second order and its derivative needs no adjoint solve.
    """
    rows, columns = local.shape
    fixed = jax.lax.stop_gradient(local)
    scaled = fixed / jnp.maximum(fixed.max(), jnp.finfo(local.dtype).tiny)
    temperature, converged, count = _minimise_energy(scaled, tolerance, max_iterations)
    energy = jnp.sum(local * _squared_gradient(temperature))
    return Flow(energy * columns / rows, converged, count, temperature)


def heat_flux(local: Pixels, temperature: Nodes) -> Float[Array, "rows columns 2"]:
    """The flux at pixel centres, along x and y. Solid without pores would carry (1, 0)."""
    along, across = jnp.diff(temperature, axis=1), jnp.diff(temperature, axis=0)
    gradient = jnp.stack([along[1:] + along[:-1], across[:, 1:] + across[:, :-1]], -1) / 2
    return -local[..., None] * gradient * local.shape[1]


def _minimise_energy(
    local: Pixels, tolerance: float | Array, max_iterations: int | Array
) -> tuple[Nodes, Bool[Array, ""], Int[Array, ""]]:
    rows, columns = local.shape
    around = jnp.pad(local, 1)

    def settled(state: _Iterate) -> Bool[Array, ""]:
        return state.error <= tolerance * jnp.maximum(state.energy, ENERGY_FLOOR * rows / columns)

    def step(state: _Iterate) -> _Iterate:
        smoothed = _uniform_inverse(state.residual)
        alignment = jnp.sum(state.residual * smoothed)
        direction = smoothed + _ratio(alignment, state.alignment) * state.direction
        response = _stiffness(around, direction)
        length = _ratio(alignment, jnp.sum(direction * response))
        gain = length * alignment
        # The error is the sum of all gains to come. Slow convergence has a long tail, so the
        # estimate weighs recent gains by the steps taken, and remembers them through a plateau.
        memory = state.steps / (state.steps + 8.0)
        error = jnp.maximum(gain * (1 + state.steps) / 4, memory**2 * state.error)
        return _Iterate(
            state.temperature + length * direction,
            state.residual - length * response,
            direction,
            alignment,
            state.energy - gain,
            error.astype(local.dtype),
            state.steps + 1,
        )

    ramp = jnp.broadcast_to(
        jnp.linspace(1, 0, columns + 1, dtype=local.dtype), (rows + 1, columns + 1)
    )
    energy = local.sum() / columns**2
    start = _Iterate(
        ramp, -_stiffness(around, ramp), 0 * ramp, 0 * energy, energy, energy, jnp.int32(0)
    )
    end = jax.lax.while_loop(lambda s: ~settled(s) & (s.steps < max_iterations), step, start)
    return end.temperature, settled(end), end.steps


def _ratio(top: Array, bottom: Array) -> Array:
    return jnp.where(bottom > 0, top / bottom, 0)


def _stiffness(around: Float[Array, "rows+2 columns+2"], values: Nodes) -> Nodes:
    """The net heat that leaves each node. Differences come first, to keep float32 accurate."""
    rows, columns = values.shape
    padded = jax.lax.optimization_barrier(jnp.pad(values, 1))

    def drop(down: int, right: int) -> Nodes:
        return values - padded[1 + down :][:rows, 1 + right :][:, :columns]

    def through(down: int, right: int) -> Nodes:
        element = around[max(down, 0) :][:rows, max(right, 0) :][:, :columns]
        return element * (drop(down, 0) + drop(0, right) + 2 * drop(down, right))

    return (through(-1, -1) + through(-1, 1) + through(1, -1) + through(1, 1)) / 6


def _squared_gradient(temperature: Nodes) -> Pixels:
    """The integral of |∇T|² over each pixel."""
    along, across = jnp.diff(temperature, axis=1), jnp.diff(temperature, axis=0)
    sides = (along[1:], along[:-1]), (across[:, 1:], across[:, :-1])
    x, y = (one**2 + one * other + other**2 for one, other in sides)
    return (x + y) / 3


def _uniform_inverse(residual: Nodes) -> Nodes:
    """Solve the problem without pores, in the eigenvectors of its two 1-D factors."""
    cosines, across = _modes(residual.shape[0] - 1, insulated=True)
    sines, along = _modes(residual.shape[1] - 1, insulated=False)

    def sandwich(left: np.ndarray, middle: Array, right: np.ndarray) -> Array:
        with jax.default_matmul_precision("highest"):
            return jnp.asarray(left, middle.dtype) @ middle @ jnp.asarray(right, middle.dtype)

    compliance = jnp.asarray(1 / (across[:, None] + along), residual.dtype)
    return sandwich(cosines, compliance * sandwich(cosines.T, residual, sines), sines.T)


def _modes(elements: int, *, insulated: bool) -> tuple[np.ndarray, np.ndarray]:
    """Mass-normalised eigenvectors (columns) and eigenvalues of a bar of linear elements."""
    nodes = np.arange(elements + 1)
    angles = np.pi * (nodes if insulated else nodes[1:-1]) / elements
    vectors = (np.cos if insulated else np.sin)(np.outer(nodes, angles))
    if not insulated:
        vectors[-1] = 0  # Exactly, so that the fixed temperatures never move.
    mass = (2 + np.cos(angles)) / 3
    norms = mass * np.trapezoid(vectors**2, axis=0)
    return vectors / np.sqrt(norms), (2 - 2 * np.cos(angles)) / mass
