"""Run many laws to the end, a round at a time, so that no run waits for a slower one."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from guidejax.nacre.curves import STRAIN
from guidejax.nacre.law import Law
from guidejax.nacre.mesh import Mesh
from guidejax.nacre.relaxation import State, advance, at_rest
from guidejax.runtime.batching import batch_map
from guidejax.runtime.control import on_accelerator, where_rows, while_loop
from guidejax.runtime.progress import progress

MAX_STEPS = 1_000_000

# On a CPU, a narrower chunk takes as long as this one, and so do about four laws run singly.
_CHUNK, _FEW = 32, 3
# Running singly needs its own compilation, which a batch's last runs repay only if they are slow.
_SLOW_STEPS = 20_000
# Bounds the runs in progress, each of which holds some 130 bytes a grain.
_GRAINS_AT_ONCE = 144 * 1024
_FEWEST_CHUNKS = 2  # However large the specimen, so that two cores have work.
# An accelerator takes up to so many rounds for each trip to the host. Most runs then need one trip.
_ROUNDS_A_TRIP = 100


class Solution(NamedTuple):
    """How each run ended. What did not converge is NaN."""

    curves: Float[np.ndarray, "n 100"]
    mode_ratio: Float[np.ndarray, "n 100"]
    integrity: Float[np.ndarray, "n interfaces"]
    converged: Bool[np.ndarray, " n"]
    steps: Int[np.ndarray, " n"]


def solve(
    parameters: Float[np.ndarray, "n 10"], mesh: Mesh, refinement: float, max_steps: int
) -> Solution:
    """Pull one specimen for each law. After each round, waiting laws replace those that ended."""
    count, parameters = len(parameters), parameters.astype(np.float32)
    solution = _unknown_solution(count, mesh)
    capacity = _CHUNK * max(_GRAINS_AT_ONCE // (len(mesh.sides) * _CHUNK), _FEWEST_CHUNKS)
    waiting = _stiffest_first(parameters)
    running, state = waiting[:0], at_rest(mesh, 0)
    with progress("Simulating nacre", count) as count_done:
        while len(running) or len(waiting):
            joining, waiting = np.split(waiting, [capacity - len(running)])
            if len(joining):
                running = np.concatenate([running, joining])
                pairs = zip(state, at_rest(mesh, len(joining)), strict=True)
                state = State._make(map(np.concatenate, pairs))
            are_few_and_slow = len(running) <= _FEW and state.steps.min() >= _SLOW_STEPS
            state = batch_map(
                _many_rounds if on_accelerator() else advance,
                (parameters[running], state),
                mesh,
                np.asarray(refinement, np.float32),
                chunk=1 if count <= _FEW or are_few_and_slow else _CHUNK,
                vectorised=True,
            )
            ended = _store_ended(solution, running, state, mesh, max_steps)
            if ended.any():
                running, state = running[~ended], State._make(leaf[~ended] for leaf in state)
                count_done(int(ended.sum()))
    return solution


def _unknown_solution(count: int, mesh: Mesh) -> Solution:
    return Solution(
        curves=np.full((count, len(STRAIN)), np.nan),
        mode_ratio=np.full((count, len(STRAIN)), np.nan),
        integrity=np.full((count, len(mesh.weights)), np.nan),
        converged=np.zeros(count, bool),
        steps=np.zeros(count, int),
    )


def _stiffest_first(parameters: Float[np.ndarray, "n 10"]) -> Int[np.ndarray, " n"]:
    """The order in which to start the laws. Stiff ones take the most steps."""
    law = Law.of(parameters.T)
    return np.argsort(-np.maximum(law.normal.stiffness, law.shear.stiffness))


def _store_ended(
    solution: Solution, rows: Int[np.ndarray, " m"], state: State, mesh: Mesh, max_steps: int
) -> Bool[np.ndarray, " m"]:
    """Write the runs that have converged into `solution`, and say which have ended in any way."""
    is_finite = np.isfinite(np.column_stack([state.peak_stress, state.curve])).all(1)
    converged = is_finite & state.finished & (state.steps <= max_steps)
    solution.steps[rows], solution.converged[rows] = state.steps, converged
    if converged.any():
        done, weights = rows[converged], np.asarray(mesh.weights)[..., 0]
        solution.curves[done] = state.curve[converged]
        solution.mode_ratio[done] = state.mode_ratio[converged]
        solution.integrity[done] = (state.integrity[converged] * weights).sum(-1) / weights.sum(-1)
    return converged | ~is_finite | (state.steps >= max_steps)


def _many_rounds(runs: tuple[Any, State], mesh: Mesh, refinement: Any) -> State:
    """Rounds until every run has ended. One that has is left as its last round left it."""

    def one_round(carried: tuple[Any, State]) -> tuple[Any, State]:
        done, state = carried
        return done + 1, where_rows(
            state.finished, state, advance((runs[0], state), mesh, refinement)
        )

    def goes_on(carried: tuple[Any, State]) -> Any:
        return (carried[0] < _ROUNDS_A_TRIP) & ~carried[1].finished.all()

    return while_loop(goes_on, one_round, (0, runs[1]))[1]
