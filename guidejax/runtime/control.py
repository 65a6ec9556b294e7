"""Control flow for programs that are written once and run in two ways.

Under `jit` or `vmap` these are JAX's own loops, so the whole program stays on the device. Called
directly, they are Python's. That suits a CPU, where nothing has to be transferred: each
`batch_map` in the body fills every core, a step that several callers share is compiled once, and
a branch that is not taken is never compiled. A body should keep its arithmetic in compiled
functions, since each loose operation would be compiled on its own.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax

from guidejax.runtime.compiling import tracing

State = TypeVar("State")


def while_loop(
    goes_on: Callable[[State], Any], step: Callable[[State], State], state: State
) -> State:
    """Apply `step` for as long as `goes_on(state)` holds."""
    if tracing():
        return jax.lax.while_loop(goes_on, step, state)
    while goes_on(state):
        state = step(state)
    return state


def when(condition: Any, step: Callable[[State], State], state: State) -> State:
    """`step(state)` if the condition holds, and otherwise `state`."""
    # Under `vmap`, `lax.cond` always runs its branch. A loop runs it only if some item needs it.
    return while_loop(
        lambda pair: pair[0], lambda pair: (False, step(pair[1])), (condition, state)
    )[1]
