"""Preconditioned conjugate gradients that stop on the error in the energy.

Library solvers stop on the residual. Only the energy is wanted here, and it is accurate after
about half as many iterations.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from guidejax.thermal.elements import Nodes

# The error is the sum of all the drops in energy that are still to come. Slow convergence has a
# long tail, so the estimate is the last drop, times this share of the iterations so far.
TAIL_SHARE = 0.25
# To see past a plateau, the estimate keeps at least (n / (n + this))² of itself in iteration n.
PLATEAU_ITERATIONS = 8.0


class Stopping(NamedTuple):
    """Stop at this estimated relative error in the energy, or give up after so many iterations."""

    tolerance: Float[ArrayLike, ""]
    max_iterations: Int[ArrayLike, ""]


class Minimum(NamedTuple):
    """Where the iterations ended, and whether that is within the tolerance."""

    position: Nodes
    converged: Bool[Array, ""]
    iterations: Int[Array, ""]


class _State(NamedTuple):
    position: Nodes
    residual: Nodes
    direction: Nodes
    residual_norm: Float[Array, ""]  # Squared, in the preconditioner's metric.
    energy: Float[Array, ""]
    energy_error: Float[Array, ""]
    iterations: Int[Array, ""]


def minimise_energy(
    stiffness: Callable[[Nodes], Nodes],
    precondition: Callable[[Nodes], Nodes],
    load: Nodes,
    start_energy: Float[Array, ""],
    negligible_energy: float,
    stopping: Stopping,
) -> Minimum:
    """Minimise E(u) = start_energy − 2 loadᵀ u + uᵀ K u, from u = 0.

    Args:
        stiffness: Multiplies by K.
        precondition: Multiplies by a symmetric approximation of K⁻¹.
        negligible_energy: The tolerance is relative to this once the energy is lower.
    """

    def is_converged(state: _State) -> Bool[Array, ""]:
        scale = jnp.maximum(state.energy, negligible_energy)
        return state.energy_error <= stopping.tolerance * scale

    def goes_on(state: _State) -> Bool[Array, ""]:
        return ~is_converged(state) & (state.iterations < stopping.max_iterations)

    def iterate(state: _State) -> _State:
        preconditioned = precondition(state.residual)
        norm = jnp.vdot(state.residual, preconditioned, precision="highest")
        direction = preconditioned + _ratio(norm, state.residual_norm) * state.direction
        response = stiffness(direction)
        step_size = _ratio(norm, jnp.vdot(direction, response, precision="highest"))
        energy_drop = step_size * norm
        return _State(
            position=state.position + step_size * direction,
            residual=state.residual - step_size * response,
            direction=direction,
            residual_norm=norm,
            energy=state.energy - energy_drop,
            energy_error=_estimated_error(state, energy_drop),
            iterations=state.iterations + 1,
        )

    zeros = jnp.zeros_like(load)
    start = _State(zeros, load, zeros, 0 * start_energy, start_energy, start_energy, jnp.int32(0))
    end = jax.lax.while_loop(goes_on, iterate, start)
    return Minimum(end.position, is_converged(end), end.iterations)


def _estimated_error(before: _State, energy_drop: Float[Array, ""]) -> Float[Array, ""]:
    """How far the energy still is above its minimum, after an iteration that lowered it so much."""
    tail = energy_drop * TAIL_SHARE * (1 + before.iterations)
    kept = (before.iterations / (before.iterations + PLATEAU_ITERATIONS)) ** 2
    return jnp.maximum(tail, kept * before.energy_error).astype(energy_drop.dtype)


def _ratio(numerator: Array, denominator: Array) -> Array:
    """The quotient, or 0 in the first iteration and once the residual is exactly 0."""
    return jnp.where(denominator > 0, numerator / denominator, 0)
