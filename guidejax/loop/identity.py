"""Whether a simulator that has changed still gives the responses in a journal."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.loop.execution import Outcome
from guidejax.loop.runs import Run
from guidejax.storage.files import FilePath

# Results differ by rounding alone within these shares of a response's range, or of its size.
# Single precision on another machine differs by less.
SHARE_OF_RANGE, SHARE_OF_SIZE = 1e-5, 1e-6
MOST_RERUNS = 4
# How far a noisy simulator's mean may lie from the old run, in standard deviations of its noise.
NOISE_MULTIPLE = 6


def require_same_responses(
    earlier: Run, rerun: Callable[[dict[str, Any]], Outcome], journal: FilePath
) -> None:
    """Run an earlier design again, and more often if a difference may be noise."""

    def refusal(finding: str) -> InputError:
        return InputError(
            f"{journal} cannot be resumed. Its runs were made with another simulator: for one of "
            f"its designs, this one {finding}. Go back to that simulator, or start a new journal."
        )

    unsettled, reruns = dict(earlier.outcome.responses), []
    while unsettled:
        responses, failure, _ = rerun(earlier.request.design)
        if not unsettled.keys() <= responses.keys():
            raise refusal(f"fails ({failure.rstrip('.')})")
        reruns.append(responses)
        for name, old in list(unsettled.items()):
            differences = np.array([np.ravel(each[name] - old) for each in reruns])
            differences = differences[:, np.isfinite(differences).all(0)]
            if not differences.size:
                raise refusal("gives other points")
            agrees, is_noisy = _compare(differences, _rounding_of(old))
            if agrees:
                del unsettled[name]
            elif len(reruns) == MOST_RERUNS or (len(reruns) > 1 and not is_noisy):
                raise refusal(f"gives a result that differs by up to {abs(differences).max():.3g}")


def _compare(differences: Float[np.ndarray, "reruns k"], rounding: float) -> tuple[bool, bool]:
    """Whether the reruns agree with the old run, and whether they differ among themselves."""
    bias = np.sqrt(np.mean(differences.mean(0) ** 2))
    noise = np.sqrt(differences.var(0, ddof=1).mean()) if len(differences) > 1 else 0
    return bias <= max(rounding, NOISE_MULTIPLE * noise), noise > rounding


def _rounding_of(values: np.ndarray) -> float:
    given = np.extract(np.isfinite(values), values)
    return max(SHARE_OF_RANGE * np.ptp(given), SHARE_OF_SIZE * abs(given).max())
