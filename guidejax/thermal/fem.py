"""Steady heat conduction on one image or volume, as pure JAX functions.

The temperature is a uniform unit gradient plus a fluctuation, which minimises the energy
∫ k |∇T|². That minimum, per unit of volume, is the effective conductivity. Since the energy is
stationary there, its error is of second order and its derivative needs no adjoint solve.

A *slab* has fixed temperatures on two opposite faces, and the others insulate. A *cell* repeats.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from guidejax.thermal.conjugate_gradients import Minimum, Stopping, minimise_energy
from guidejax.thermal.elements import (
    Elements,
    Gradient,
    Nodes,
    Temperature,
    centre_gradient,
    gradient_product,
    net_outflow,
)
from guidejax.thermal.mapping import map_images
from guidejax.thermal.preconditioners import periodic_inverse, slab_inverse

DIRECTIONS = "kx", "ky", "kz"
TOLERANCE = 1e-4
MAX_ITERATIONS = 5_000
# Below this share of the best conductor's conductivity, the tolerance is absolute: 0 has no digits.
NEGLIGIBLE_CONDUCTIVITY = 1e-6


class Solution(NamedTuple):
    """An effective conductivity or tensor, and the solver's status in each direction."""

    conductivity: Float[Array, "*tensor"]
    converged: Bool[Array, "*directions"]
    iterations: Int[Array, "*directions"]


def element_conductivity(solid: Array, pore_conductivity: ArrayLike) -> Elements:
    """Each pixel's conductivity, from its share s of solid: s + (1 − s) × the pores'."""
    solid = solid.astype(jnp.result_type(float))
    return solid + (1 - solid) * pore_conductivity


def solve_slab(conductivity: Elements, stopping: Stopping) -> Solution:
    """The effective conductivity along the last axis, mean(k |∇T|²)."""
    minimum = _slab_fluctuation(conductivity, stopping)
    temperature = Temperature(minimum.position, _along_last_axis(conductivity))
    effective = _mean(conductivity * gradient_product(temperature, temperature))
    return Solution(effective, minimum.converged, minimum.iterations)


def solve_slabs(conductivity: Elements, stopping: Stopping) -> Solution:
    """kx, ky and any kz, by `solve_slab` along each axis."""
    turned = [conductivity.swapaxes(-1 - direction, -1) for direction in range(conductivity.ndim)]
    if len(set(conductivity.shape)) == 1:  # One compiled solver then serves every direction.
        return map_images(lambda slab: solve_slab(slab, stopping), jnp.stack(turned))
    solutions = [solve_slab(slab, stopping) for slab in turned]
    return jax.tree.map(lambda *parts: jnp.stack(parts), *solutions)


def solve_cell(conductivity: Elements, stopping: Stopping) -> Solution:
    """The tensor of a periodic cell, Kᵢⱼ = mean(k ∇Tᵢ · ∇Tⱼ), in the order x, y(, z)."""
    gradients = jnp.eye(conductivity.ndim, dtype=conductivity.dtype)[::-1]

    def solve(gradient: Gradient) -> Minimum:
        minimum = _fluctuation(conductivity, gradient, stopping, is_periodic=True)
        return minimum._replace(position=jnp.pad(minimum.position, (0, 1), "wrap"))

    minima = map_images(solve, gradients)

    def entry(pair: Int[Array, " 2"]) -> Float[Array, ""]:
        one, other = (Temperature(minima.position[axis], gradients[axis]) for axis in pair)
        return _mean(conductivity * gradient_product(one, other))

    rows, columns = np.triu_indices(conductivity.ndim)
    entries = map_images(entry, np.stack([rows, columns], 1))
    tensor = jnp.zeros_like(gradients).at[rows, columns].set(entries).at[columns, rows].set(entries)
    return Solution(tensor, minima.converged, minima.iterations)


def slab_flux(conductivity: Elements, stopping: Stopping) -> Float[Array, "*elements axes"]:
    """k ∇T at the elements' centres, for flow along the last axis. NaN if the solve fails."""
    minimum = _slab_fluctuation(conductivity, stopping)
    gradient = centre_gradient(minimum.position) + _along_last_axis(conductivity)
    return jnp.where(minimum.converged, conductivity[..., None] * gradient, jnp.nan)


def _along_last_axis(like: Elements) -> Gradient:
    return np.eye(like.ndim, dtype=like.dtype)[-1]


def _slab_fluctuation(conductivity: Elements, stopping: Stopping) -> Minimum:
    return _fluctuation(conductivity, _along_last_axis(conductivity), stopping, is_periodic=False)


def _fluctuation(
    conductivity: Elements, gradient: Gradient, stopping: Stopping, *, is_periodic: bool
) -> Minimum:
    """The fluctuation of least energy. Autodiff sees a constant, as the energy is stationary."""
    fixed = jax.lax.stop_gradient(conductivity)
    scaled = fixed / jnp.maximum(fixed.max(), jnp.finfo(fixed.dtype).tiny)
    precondition: Callable[[Nodes], Nodes]
    if is_periodic:
        padded, padding, precondition = jnp.pad(scaled, (1, 0), "wrap"), "wrap", periodic_inverse
    else:
        # Elements that conduct nothing surround a slab, and its preconditioner holds the two ends.
        padded, padding, precondition = jnp.pad(scaled, 1), "constant", slab_inverse

    def stiffness(fluctuation: Nodes) -> Nodes:
        # Without the barrier, XLA would redo the padding for each term of the stencil.
        values = jax.lax.optimization_barrier(jnp.pad(fluctuation, 1, padding))
        return net_outflow(padded, Temperature(values))

    uniform = Temperature(jnp.zeros([side + 1 for side in padded.shape], scaled.dtype), gradient)
    load, negligible = -net_outflow(padded, uniform), NEGLIGIBLE_CONDUCTIVITY * scaled.size
    return minimise_energy(stiffness, precondition, load, scaled.sum(), negligible, stopping)


def _mean(values: Elements) -> Float[Array, ""]:
    # The flip keeps XLA from fusing the stencil into the sum, which on a CPU is 30 times slower.
    return jnp.flip(values, 0).mean()
