"""Steady heat conduction on an image or a volume, by preconditioned conjugate gradients.

The temperature is a uniform unit gradient plus a fluctuation, which minimises the energy
∫ k |∇T|². That minimum, per unit of volume, is the effective conductivity. Since the energy is
stationary there, its error is of second order and its derivative needs no adjoint solve.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from guidejax.thermal.elements import (
    Elements,
    Nodes,
    centre_gradient,
    gradient_product,
    net_outflow,
)
from guidejax.thermal.preconditioners import periodic_inverse, slab_inverse

# Below this share of the best conductor's conductivity, the tolerance is absolute: 0 has no digits.
SMALLEST_RELATIVE = 1e-6
# The error is the sum of all the energy still to be lost. Slow convergence has a long tail, so the
# estimate is the last step's loss, taken to recur for this share of the steps so far.
TAIL_SHARE = 0.25
# To see past a plateau, the estimate shrinks by at most (n / (n + this))² in step n.
PLATEAU_STEPS = 8.0


class Solution(NamedTuple):
    """An effective conductivity, the solver's status, and the temperature less its uniform part."""

    conductivity: Float[Array, "*tensor"]
    converged: Bool[Array, "*directions"]
    iterations: Int[Array, "*directions"]
    fluctuation: Nodes


class _Iterate(NamedTuple):
    fluctuation: Nodes
    residual: Nodes
    direction: Nodes
    residual_norm: Float[Array, ""]  # Squared, in the preconditioner's metric.
    energy: Float[Array, ""]
    error: Float[Array, ""]
    steps: Int[Array, ""]


def solve_slab(local: Elements, tolerance: Any, max_iterations: Any) -> Solution:
    """Conduction along the last axis, whose ends have fixed temperatures. Other faces insulate.

    Args:
        local: Each element's conductivity.
    """
    gradient = np.eye(local.ndim, dtype=local.dtype)[-1]
    around = jnp.pad(_normalised(local), 1)
    fluctuation, converged, steps = _minimise_energy(
        around, "constant", slab_inverse, gradient, _normalised(local), tolerance, max_iterations
    )
    temperature = fluctuation, gradient
    conductivity = _mean(local * gradient_product(temperature, temperature))
    return Solution(conductivity, converged, steps, fluctuation)


def solve_cell(local: Elements, tolerance: Any, max_iterations: Any) -> Solution:
    """The tensor of a periodic cell, Kᵢⱼ = mean(k ∇Tᵢ · ∇Tⱼ), in the order x, y(, z)."""
    gradients = jnp.eye(local.ndim, dtype=local.dtype)[::-1]
    scaled = _normalised(local)
    around = jnp.pad(scaled, (1, 0), "wrap")

    def solve(gradient: Array) -> tuple[Nodes, Array, Array]:
        fluctuation, *status = _minimise_energy(
            around, "wrap", periodic_inverse, gradient, scaled, tolerance, max_iterations
        )
        return jnp.pad(fluctuation, (0, 1), "wrap"), status[0], status[1]

    fluctuations, converged, steps = map_solves(solve, gradients)

    def entry(pair: Int[Array, " 2"]) -> Float[Array, ""]:
        one, other = ((fluctuations[axis], gradients[axis]) for axis in pair)
        return _mean(local * gradient_product(one, other))

    rows, columns = np.triu_indices(local.ndim)
    entries = map_solves(entry, np.stack([rows, columns], 1))
    tensor = jnp.zeros_like(gradients).at[rows, columns].set(entries).at[columns, rows].set(entries)
    return Solution(tensor, converged, steps, fluctuations)


def heat_flux(local: Elements, fluctuation: Nodes) -> Float[Array, "*elements axes"]:
    """The flux at the elements' centres for `solve_slab`. Solid alone would carry 1 along it."""
    return local[..., None] * centre_gradient(fluctuation).at[..., -1].add(1)


def map_solves(function: Any, items: Any) -> Any:
    """Map over solves: in turn on a CPU, so that each stays in cache and stops when it is done."""
    if jax.default_backend() == "cpu":
        return jax.lax.map(function, items)
    return jax.vmap(function)(items)


def _mean(values: Elements) -> Float[Array, ""]:
    # The flip keeps XLA from fusing the stencil into the sum, which on a CPU is 30 times slower.
    return jnp.flip(values, 0).mean()


def _normalised(local: Elements) -> Elements:
    fixed = jax.lax.stop_gradient(local)
    return fixed / jnp.maximum(fixed.max(), jnp.finfo(local.dtype).tiny)


def _minimise_energy(
    around: Elements,
    padding: str,
    precondition: Callable[[Nodes], Nodes],
    gradient: Any,
    local: Elements,
    tolerance: Any,
    max_iterations: Any,
) -> tuple[Nodes, Bool[Array, ""], Int[Array, ""]]:
    """The fluctuation, whether it converged, and the steps taken.

    Library solvers stop on the residual. This stops on the energy, in about half the steps.
    """

    def is_converged(state: _Iterate) -> Bool[Array, ""]:
        return state.error <= tolerance * jnp.maximum(state.energy, SMALLEST_RELATIVE * local.size)

    def step(state: _Iterate) -> _Iterate:
        preconditioned = precondition(state.residual)
        norm = jnp.vdot(state.residual, preconditioned, precision="highest")
        direction = preconditioned + _ratio(norm, state.residual_norm) * state.direction
        # Without the barrier, XLA would redo the padding for each term of the stencil.
        outflow = net_outflow(around, jax.lax.optimization_barrier(jnp.pad(direction, 1, padding)))
        length = _ratio(norm, jnp.vdot(direction, outflow, precision="highest"))
        loss = length * norm
        decay = (state.steps / (state.steps + PLATEAU_STEPS)) ** 2
        error = jnp.maximum(loss * TAIL_SHARE * (1 + state.steps), decay * state.error)
        return _Iterate(
            state.fluctuation + length * direction,
            state.residual - length * outflow,
            direction,
            norm,
            state.energy - loss,
            error.astype(local.dtype),
            state.steps + 1,
        )

    residual = -net_outflow(around, jnp.zeros([n + 1 for n in around.shape], local.dtype), gradient)
    zeros, energy = jnp.zeros_like(residual), local.sum()
    start = _Iterate(zeros, residual, zeros, 0 * energy, energy, energy, jnp.int32(0))
    end = jax.lax.while_loop(lambda s: ~is_converged(s) & (s.steps < max_iterations), step, start)
    return end.fluctuation, is_converged(end), end.steps


def _ratio(top: Array, bottom: Array) -> Array:
    return jnp.where(bottom > 0, top / bottom, 0)
