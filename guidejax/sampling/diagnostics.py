"""Whether draws can be trusted."""

import jax
import jax.numpy as jnp
from blackjax.diagnostics import effective_sample_size, potential_scale_reduction
from jaxtyping import Array, Float

from guidejax.runtime.compiling import jit

MAX_R_HAT = 1.05
LEAST_ESS = 100
MAX_DIVERGENT = 0.02


@jit
def convergence(positions: Float[Array, "chains draws d"]) -> tuple[Array, Array]:
    """The worst split R-hat and effective sample size over the coordinates."""
    half = positions.shape[1] // 2
    # The logistic's own distribution function tames the tails as ranks would, without a sort.
    halves = jax.nn.sigmoid(jnp.concatenate([positions[:, :half], positions[:, half : 2 * half]]))
    r_hat, ess = potential_scale_reduction(halves), effective_sample_size(halves)
    return jnp.nan_to_num(r_hat, nan=1e3).max(), jnp.nan_to_num(ess, nan=1.0).min()


def complaints(r_hat: float, ess: float, divergences: int, draws: int) -> list[str]:
    findings = {
        f"R-hat is {r_hat:.2f}": r_hat > MAX_R_HAT,
        f"the effective sample size is {ess:.0f}": ess < LEAST_ESS,
        f"{divergences} of {draws} steps diverged": divergences > MAX_DIVERGENT * draws,
    }
    return [text for text, poor in findings.items() if poor]
