"""Whether draws can be trusted."""

import numpy as np
from jaxtyping import Float
from numpyro.diagnostics import effective_sample_size, gelman_rubin
from scipy.special import expit

MAX_R_HAT = 1.05
LEAST_ESS = 100
MAX_DIVERGENT = 0.02
STUCK_R_HAT = 1e3  # Reported for chains that never moved.


def convergence(positions: Float[np.ndarray, "chains draws d"]) -> tuple[float, float]:
    """The worst split R-hat and effective sample size over the coordinates."""
    half = positions.shape[1] // 2
    # The logistic's own distribution function tames the tails as ranks would, without a sort.
    halves = expit(
        np.concatenate([positions[:, :half], positions[:, half : 2 * half]], dtype=float)
    )
    with np.errstate(all="ignore"):
        r_hat, ess = gelman_rubin(halves), effective_sample_size(halves)
    return float(np.fmin(r_hat, STUCK_R_HAT).max()), float(np.fmax(ess, 1).min())


def complaints(r_hat: float, ess: float, divergences: int, draws: int) -> list[str]:
    findings = {
        f"R-hat is {r_hat:.2f}": r_hat > MAX_R_HAT,
        f"the effective sample size is {ess:.0f}": ess < LEAST_ESS,
        f"{divergences} of {draws} steps diverged": divergences > MAX_DIVERGENT * draws,
    }
    return [text for text, poor in findings.items() if poor]
