"""Control flow and arithmetic for programs that are written once and run in two ways.

Under `jit` or `vmap` these are JAX's own, so the whole program stays on the device. Called
directly, they are Python's and NumPy's. That suits a CPU, where nothing has to be transferred:
each `batch_map` in the program fills every core, the light work between them needs no compiling,
and a branch that is not taken is never compiled.
"""

from collections.abc import Callable
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special

from guidejax.runtime.compiling import tracing


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def run_program[State](program: Callable[..., State], *arguments: Any) -> State:
    """Run a program in the way that suits the backend. An accelerator is waited for only once."""
    if not on_accelerator():
        return program(*arguments)
    return jax.device_get(eqx.filter_jit(program)(*arguments))


def numerics() -> Any:
    """`jax.numpy` or NumPy."""
    return jnp if tracing() else np


def special() -> Any:
    """JAX's special functions, or SciPy's."""
    return jax.scipy.special if tracing() else scipy.special


def while_loop[State](
    goes_on: Callable[[State], Any], step: Callable[[State], State], state: State
) -> State:
    """Apply `step` for as long as `goes_on(state)` holds. NaN and infinity raise no warning."""
    if tracing():
        return jax.lax.while_loop(goes_on, lambda now: _cast_like(now, step(now)), state)
    with np.errstate(all="ignore"):
        while goes_on(state):
            state = step(state)
    return state


def repeat[State](times: Any, step: Callable[[Any, State], State], state: State) -> State:
    """Apply `step(index, state)` so many times."""

    def counted(pair: tuple[Any, State]) -> tuple[Any, State]:
        return pair[0] + 1, step(*pair)

    return while_loop(lambda pair: pair[0] < times, counted, (0, state))[1]


def for_each[State](function: Callable[[Any], State], items: Any) -> State:
    """The function's results along the items' first axis, stacked. A program holds it only once."""
    if tracing():
        return jax.lax.map(function, items)
    leaves, structure = jax.tree.flatten(items)
    results = [function(jax.tree.unflatten(structure, each)) for each in zip(*leaves, strict=True)]
    return jax.tree.map(lambda *each: np.stack(each), *results)


def when[State](condition: Any, step: Callable[[State], State], state: State) -> State:
    """`step(state)` if the condition holds, and otherwise `state`."""
    # Under `vmap`, `lax.cond` always runs its branch. A loop runs it only if some item needs it.
    return repeat(numerics().where(condition, 1, 0), lambda _, now: step(now), state)


def only_if[State](condition: Any, compute: Callable[[], State]) -> State | None:
    """`compute()` if the condition holds. Otherwise `None`, or inside a program, zeros."""
    if not tracing():
        return compute() if condition else None
    traced = jax.jit(compute)  # Its shapes and its call then share one tracing.
    return when(condition, lambda _: traced(), jax.tree.map(jnp.zeros_like, traced.eval_shape()))


def either[State](condition: Any, first: Callable[[], State], second: Callable[[], State]) -> State:
    """`first()` if the condition holds, and otherwise `second()`."""
    if not tracing():
        return first() if condition else second()
    return when(~condition, lambda _: second(), cast(State, only_if(condition, first)))


def where_rows[State](condition: Any, first: State, second: State) -> State:
    """From two trees of arrays, the rows of the first where the condition holds."""
    xp = numerics()
    return jax.tree.map(lambda one, other: xp.where(condition, one.T, other.T).T, first, second)


def _cast_like[State](before: State, after: State) -> State:
    return jax.tree.map(lambda old, new: jnp.asarray(new, jnp.result_type(old)), before, after)
