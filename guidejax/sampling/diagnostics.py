"""Whether draws can be trusted."""

import numpy as np
from jaxtyping import Float
from scipy.special import expit

MAX_R_HAT = 1.05
LEAST_ESS = 100
MAX_DIVERGENT = 0.02
STUCK_R_HAT = 1e3  # Reported for chains that never moved.


def convergence(positions: Float[np.ndarray, "chains draws d"]) -> tuple[float, float]:
    """The worst split R-hat and effective sample size over the coordinates, as Stan defines them.

    NumPyro and BlackJAX have both, but importing either takes as long as sampling an easy target.
    """
    half = positions.shape[1] // 2
    # The logistic's own distribution function tames the tails as ranks would, without a sort.
    halves = expit(
        np.concatenate([positions[:, :half], positions[:, half : 2 * half]], dtype=float)
    )
    with np.errstate(all="ignore"):
        within = halves.var(1, ddof=1).mean(0)
        total = halves.var(1).mean(0) + halves.mean(1).var(0, ddof=1)
        correlations = 1 - (within - _autocovariances(halves)) / total
        r_hat, ess = np.sqrt(total / within), len(halves) * half / _correlation_time(correlations)
    return float(np.fmin(r_hat, STUCK_R_HAT).max()), float(np.fmax(ess, 1).min())


def _autocovariances(chains: Float[np.ndarray, "chains draws d"]) -> Float[np.ndarray, "lags d"]:
    draws = chains.shape[1]
    spectra = np.fft.rfft(chains - chains.mean(1, keepdims=True), 2 * draws, axis=1)
    return np.fft.irfft((abs(spectra) ** 2).mean(0), axis=0)[:draws] / draws


def _correlation_time(correlations: Float[np.ndarray, "lags d"]) -> Float[np.ndarray, " d"]:
    """1 + 2 Σ ρ, by Geyer's rule: sums of two neighbouring lags are positive and never rise."""
    pairs = correlations[2:-1:2] + correlations[3::2]
    return 1 + 2 * (correlations[1] + np.minimum.accumulate(pairs.clip(0), axis=0).sum(0))


def signs_of_trouble(r_hat: float, ess: float, divergences: int, draws: int) -> list[str]:
    """The signs of poor sampling, in words."""
    findings = {
        f"its chains disagree, with an R-hat of {r_hat:.2f}": r_hat > MAX_R_HAT,
        f"its draws are worth only {ess:.0f} independent ones": ess < LEAST_ESS,
        f"{divergences} of {draws} steps diverged": divergences > MAX_DIVERGENT * draws,
    }
    return [text for text, poor in findings.items() if poor]
