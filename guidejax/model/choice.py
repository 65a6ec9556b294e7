"""Choosing among trained surrogates, or blending them, by held-out band score."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize

from guidejax.model.calibration import HeldOut, fit_bands, log_loss, size_errors
from guidejax.surrogates.base import Moments, Predictor
from guidejax.surrogates.blend import Blend, mix

LEAST_WEIGHT = 0.1
WORTH_BLENDING = 0.99  # A blend is slower to search, so it has to win by more than noise.


class Candidate(NamedTuple):
    name: str
    predictor: Predictor
    moments: Moments


def blend(candidates: list[Candidate], responses: np.ndarray, emphasis: np.ndarray) -> Candidate:
    """The mixture with the least held-out error, or the one candidate that outweighs the rest."""
    errors = np.stack([(responses - each.moments.mean) * emphasis for each in candidates])
    weights = _stack(errors.reshape(len(candidates), -1))
    kept = np.flatnonzero(weights >= min(LEAST_WEIGHT, weights.max()))
    if len(kept) == 1:
        return candidates[kept[0]]
    parts, weights = [candidates[index] for index in kept], weights[kept] / weights[kept].sum()
    # Each part's own idea of its error is off by its own factor.
    sizes = [np.sqrt(p.moments.std**2 + (p.moments.spread**2).sum(1) + 1e-24) for p in parts]
    gains = [
        np.median(abs(errors[i] / emphasis) / size) for i, size in zip(kept, sizes, strict=True)
    ]
    numbers = weights, np.array(gains) / 0.675
    return Candidate(
        " + ".join(f"{w:.0%} {part.name}" for w, part in zip(weights, parts, strict=True)),
        Blend(tuple(part.predictor for part in parts), *numbers),
        mix([part.moments for part in parts], *numbers),
    )


def choose(candidates: list[Candidate], held: HeldOut) -> tuple[Candidate, dict[str, float]]:
    """The best candidate on the same bands, and each one's log loss after calibration."""
    # Rows of zeros give every candidate one shape, and so one compiled program.
    scores, rows = {}, max(each.moments.spread.shape[1] for each in candidates)
    for name, predictor, moments in candidates:
        spread: Any = np.pad(moments.spread, [(0, 0), (0, rows - moments.spread.shape[1]), (0, 0)])
        own = held._replace(moments=moments._replace(spread=spread)).thinned()
        calibration = fit_bands(size_errors(own, held.thin(predictor.correlation())), own)
        scores[name] = log_loss(own.log_odds(calibration), own.outcomes)

    def merit(each: Candidate) -> float:
        return scores[each.name] / (WORTH_BLENDING if isinstance(each.predictor, Blend) else 1)

    return min(candidates, key=merit), scores


def _stack(errors: Float[np.ndarray, "candidates m"]) -> Float[np.ndarray, " candidates"]:
    """Convex weights with the least squared error."""
    gram = errors.astype(float) @ errors.T
    gram /= max(gram.diagonal().min(), 1e-300)
    even = np.full(len(gram), 1 / len(gram))
    total = {"type": "eq", "fun": lambda w: w.sum() - 1}
    return minimize(lambda w: w @ gram @ w, even, bounds=[(0, 1)] * len(gram), constraints=total).x
