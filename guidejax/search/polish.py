"""A bounded L-BFGS-B ascent on the unit cube."""

import warnings
from collections.abc import Callable
from functools import cache
from threading import Lock
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from guidejax.runtime.batching import batch_map
from guidejax.search.pso import FACE_GAP

Objective = Callable[[Float[Array, " d"]], Float[Array, ""]]

_importing = Lock()  # All threads share the warning filters.


def polish(
    objective: Objective, starts: Float[np.ndarray, "n d"], iterations: int
) -> Float[np.ndarray, "n d"]:
    """The local maximum near each start. `objective` is a differentiable pytree."""

    def descent(point: Float[Array, " d"]) -> tuple[np.ndarray, np.ndarray]:
        value, slope = batch_map(_descent, np.asarray(point)[None], objective, chunk=1)
        return value[0], slope[0]

    # Its own `jit` would close over the objective, and compile again for every target.
    solver = _jaxopt().ScipyBoundedMinimize(
        fun=descent,
        value_and_grad=True,
        jit=False,
        method="L-BFGS-B",
        maxiter=iterations,
        options={"maxfun": 3 * iterations},
    )
    margin = np.full(starts.shape[1], FACE_GAP)
    runs = (solver.run(jnp.asarray(start), (margin, 1 - margin)) for start in starts)
    return np.array([run.params for run in runs])


@cache
def _jaxopt() -> ModuleType:
    with _importing, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        import jaxopt  # It is no longer maintained, and says so on import.
    return jaxopt


def _descent(point: Float[Array, " d"], objective: Objective) -> tuple[Array, Array]:
    value, slope = jax.value_and_grad(lambda at: -objective(at))(point)
    return jnp.nan_to_num(value, nan=1e30), jnp.nan_to_num(slope, posinf=0, neginf=0)
