"""Damped Gauss–Newton (Levenberg–Marquardt) descents on a sum of squares, from many starts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from guidejax.runtime.control import numerics, where_rows, while_loop
from guidejax.runtime.linear import solve

ITERATIONS = 24
FIRST_DAMPING = 0.1  # As a share of the largest curvature along a coordinate.
DAMPING_AFTER_SUCCESS, DAMPING_AFTER_FAILURE = 0.2, 6.0
LEAST_DAMPING = 1e-6  # Single precision would lose a smaller one.
LONGEST_STEP = 1.5  # In any coordinate. A longer one would strand it on a face of the cube.
LEAST_PROGRESS = 0.02  # A descent has ended once a step takes a smaller share off its misfit.
ENDED_SHARE = 0.75  # The slowest descents are not waited for.
UNIT_VIOLATION = 0.003  # The violation of the constraints that counts as a residual of 1.

# For a batch of positions: the residuals, their Jacobians, the constraints' violation, which is 0
# where they hold, and its gradient.
Linearise = Callable[[Float[Any, "n d"]], tuple[Any, Any, Any, Any]]


class _Iterate(NamedTuple):
    position: Float[Any, "n d"]
    residuals: Float[Any, "n m"]
    jacobian: Float[Any, "n m d"]
    misfit: Float[Any, " n"]
    allowed: Bool[Any, " n"]


class _Descents(NamedTuple):
    now: _Iterate
    best: Float[Any, "n d"]  # Among the positions that met the constraints.
    best_misfit: Float[Any, " n"]
    damping: Float[Any, " n"]
    ended: Bool[Any, " n"]
    iteration: Int[Any, ""]


def gauss_newton(linearise: Linearise, starts: Float[Any, "n d"]) -> Float[Any, "n d"]:
    """For each start, the position of least |r|² on its way down that meets the constraints.

    A step solves (JᵀJ + λI) δ = −Jᵀr. The constraints are one more residual, so a descent can
    slide along them.
    """
    xp = numerics()

    def evaluate(positions: Float[Any, "n d"]) -> _Iterate:
        residuals, jacobian, violation, gradient = linearise(positions)
        # The extra 1 aims a step at the inside, where the violation alone would aim at the edge.
        residuals = xp.column_stack([residuals, violation / UNIT_VIOLATION + (violation > 0)])
        jacobian = xp.concatenate([jacobian, gradient[:, None] / UNIT_VIOLATION], axis=1)
        return _Iterate(positions, residuals, jacobian, (residuals**2).sum(1), violation == 0)

    def goes_on(state: _Descents) -> Bool[Any, ""]:
        return (state.iteration < ITERATIONS) & (state.ended.mean() < ENDED_SHARE)

    def iterate(state: _Descents) -> _Descents:
        now = state.now
        trial = evaluate(now.position + _step(now, state.damping))
        lower, record = (
            trial.misfit < now.misfit,
            trial.allowed & (trial.misfit < state.best_misfit),
        )
        stalled = (trial.misfit <= now.misfit) & (trial.misfit >= (1 - LEAST_PROGRESS) * now.misfit)
        return _Descents(
            where_rows(lower, trial, now),
            where_rows(record, trial.position, state.best),
            xp.where(record, trial.misfit, state.best_misfit),
            state.damping * xp.where(lower, DAMPING_AFTER_SUCCESS, DAMPING_AFTER_FAILURE),
            state.ended | stalled,
            state.iteration + 1,
        )

    with np.errstate(over="ignore"):
        first = evaluate(starts)
    misfit, damping = (
        xp.where(first.allowed, first.misfit, np.inf),
        xp.full(len(starts), FIRST_DAMPING),
    )
    return while_loop(
        goes_on, iterate, _Descents(first, starts, misfit, damping, damping < 0, 0)
    ).best


def _step(now: _Iterate, damping: Float[Any, " n"]) -> Float[Any, "n d"]:
    xp, residuals, jacobian = numerics(), now.residuals[..., None], now.jacobian
    # The wall is far stiffer than the rest, and is left out of the damping's scale.
    ridge = damping * (jacobian[:, :-1] ** 2).sum(1).max(1)
    ridge = xp.maximum(ridge, LEAST_DAMPING * (1 + (jacobian**2).sum((1, 2))))[:, None, None]
    size, dimension = jacobian.shape[1:]
    if dimension <= size:
        step = solve(jacobian.mT @ jacobian + ridge * xp.eye(dimension), jacobian.mT @ residuals)
    else:  # The same step, from the smaller system.
        step = jacobian.mT @ solve(jacobian @ jacobian.mT + ridge * xp.eye(size), residuals)
    step = xp.nan_to_num(-step[..., 0])
    longest = abs(step).max(1, keepdims=True)
    return (step / xp.maximum(longest / LONGEST_STEP, 1)).astype(now.position.dtype)
