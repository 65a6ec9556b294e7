"""Damped Gauss–Newton (Levenberg–Marquardt) descents on a sum of squares, from many starts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Bool, Float, Int

from guidejax.runtime.compiling import jit
from guidejax.runtime.control import while_loop

ITERATIONS = 24
FIRST_DAMPING = 0.1  # As a share of the largest curvature along a coordinate.
DAMPING_AFTER_SUCCESS, DAMPING_AFTER_FAILURE = 0.2, 6.0
LONGEST_STEP = 1.5  # In any coordinate. A longer one would strand it on a face of the cube.
LEAST_PROGRESS = 0.02  # A descent has ended once a step takes a smaller share off its misfit.
ENDED_SHARE = 0.75  # The slowest descents are not waited for.
SOLVER_STEPS = 32
WALL = 0.003  # The violation of the constraints that counts as a residual of 1.

# For a batch of positions: the residuals, their Jacobians, the constraints' violation, which is 0
# where they hold, and its gradient.
Linearise = Callable[[Float[Any, "n d"]], tuple[Any, Any, Any, Any]]


class _Descent(NamedTuple):
    trial: Float[Array, "*n d"]
    position: Float[Array, "*n d"]
    residuals: Float[Array, "*n m"]
    jacobian: Float[Array, "*n m d"]
    damping: Float[Array, "*n"]
    best: Float[Array, "*n d"]  # Among the positions that met the constraints.
    best_misfit: Float[Array, "*n"]
    ended: Bool[Array, "*n"]


class _Progress(NamedTuple):
    descents: _Descent
    iteration: Int[Array, ""]
    goes_on: Bool[Array, ""]


def gauss_newton(linearise: Linearise, starts: Float[Any, "n d"]) -> Float[Array, "n d"]:
    """For each start, the position of least |r|² on its way down that meets the constraints.

    A step solves (JᵀJ + λI) δ = −Jᵀr. The constraints are one more residual, so a descent can
    slide along them.
    """

    def iterate(progress: _Progress) -> _Progress:
        return _iterate(progress, linearise(progress.descents.trial))

    first = _begin(starts, linearise(starts))
    return while_loop(lambda progress: progress.goes_on, iterate, first).descents.best


@jit
def _begin(starts: Float[Array, "n d"], linearised: tuple[Array, ...]) -> _Progress:
    residuals, jacobian = jax.vmap(_with_wall)(*linearised)
    damping, unknown = jnp.full_like(starts[:, 0], FIRST_DAMPING), jnp.inf + starts[:, 0]
    # With no misfit to beat, the first iteration accepts the starts, and steps on from them.
    descents = _Descent(
        starts, starts, residuals + jnp.inf, jacobian, damping, starts, unknown, damping < 0
    )
    return _Progress(descents, jnp.array(0), jnp.array(True))


@jit
def _iterate(progress: _Progress, linearised: tuple[Array, ...]) -> _Progress:
    descents, iteration = jax.vmap(_step)(progress.descents, linearised), progress.iteration + 1
    goes_on = (iteration < ITERATIONS) & (descents.ended.mean() < ENDED_SHARE)
    return _Progress(descents, iteration, goes_on)


def _with_wall(
    residuals: Array, jacobian: Array, violation: Array, gradient: Array
) -> tuple[Float[Array, " m"], Float[Array, "m d"]]:
    # The extra 1 aims a step at the inside, where the violation alone would aim at the very edge.
    wall = violation / WALL + (violation > 0)
    return jnp.append(residuals, wall), jnp.vstack([jacobian, gradient / WALL])


def _step(descent: _Descent, linearised: tuple[Array, ...]) -> _Descent:
    """Keep the trial if it lowered the misfit, and choose the next one."""
    residuals, jacobian = _with_wall(*linearised)
    misfit, before = residuals @ residuals, descent.residuals @ descent.residuals
    lower, record = misfit < before, (misfit < descent.best_misfit) & (linearised[2] == 0)
    position = jnp.where(lower, descent.trial, descent.position)
    residuals = jnp.where(lower, residuals, descent.residuals)
    jacobian = jnp.where(lower, jacobian, descent.jacobian)
    damping = descent.damping * jnp.where(lower, DAMPING_AFTER_SUCCESS, DAMPING_AFTER_FAILURE)
    ridge = damping * (jacobian[:-1] ** 2).sum(0).max() + 1e-6
    step, _ = cg(
        lambda vector: (jacobian @ vector) @ jacobian + ridge * vector,
        -residuals @ jacobian,
        maxiter=SOLVER_STEPS,
    )
    step = jnp.nan_to_num(step)
    return _Descent(
        position + step / jnp.maximum(abs(step).max() / LONGEST_STEP, 1),
        position,
        residuals,
        jacobian,
        damping,
        jnp.where(record, descent.trial, descent.best),
        jnp.where(record, misfit, descent.best_misfit),
        descent.ended | ((misfit <= before) & (misfit >= (1 - LEAST_PROGRESS) * before)),
    )
