"""A bounded L-BFGS-B ascent on the unit cube."""

import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from guidejax.search.pso import MARGIN, Objective


def polish(
    objective: Objective, starts: Float[np.ndarray, "n d"], iterations: int
) -> Float[np.ndarray, "n d"]:
    """The local maximum near each start. `objective` is a differentiable pytree."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        import jaxopt  # It is no longer maintained, and says so on import.

    # Its own `jit` would close over the objective, and compile again for every target.
    solver = jaxopt.ScipyBoundedMinimize(
        fun=lambda point: _descent(objective, point),
        value_and_grad=True,
        jit=False,
        method="L-BFGS-B",
        maxiter=iterations,
        options={"maxfun": 3 * iterations},
    )
    margin = np.full(starts.shape[1], MARGIN)
    runs = (solver.run(jnp.asarray(start), (margin, 1 - margin)) for start in starts)
    return np.array([run.params for run in runs])


@eqx.filter_jit
def _descent(objective: Objective, point: Float[Array, " d"]) -> tuple[Array, Array]:
    value, slope = jax.value_and_grad(lambda at: -objective(at))(point)
    return jnp.nan_to_num(value, nan=1e30), jnp.nan_to_num(slope, posinf=0, neginf=0)
