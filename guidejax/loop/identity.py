"""Whether a simulator that has changed still gives the responses in a journal."""

from collections.abc import Callable
from typing import Any

import numpy as np

from guidejax.errors import InputError
from guidejax.loop.campaign import Run
from guidejax.loop.execution import Outcome
from guidejax.storage.files import FilePath

# Of a response's range, and of its size. Single precision on another machine differs by less.
ROUNDING, LEAST_ROUNDING = 1e-5, 1e-6
MOST_RERUNS = 4
SCATTERS = 6  # How far a noisy simulator's mean may lie from the old run, in its own scatter.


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
        responses, failure = rerun(earlier.request.design)
        if not unsettled.keys() <= responses.keys():
            raise refusal(f"fails ({failure.rstrip('.')})")
        reruns.append(responses)
        for name, old in list(unsettled.items()):
            differences = np.array([np.ravel(each[name] - old) for each in reruns])
            differences = differences[:, np.isfinite(differences).all(0)]
            if not differences.size:
                raise refusal("gives other points")
            given = np.extract(np.isfinite(old), old)
            rounding = max(ROUNDING * np.ptp(given), LEAST_ROUNDING * abs(given).max())
            distance = np.sqrt(np.mean(differences.mean(0) ** 2))
            scatter = np.sqrt(differences.var(0, ddof=1).mean()) if len(reruns) > 1 else 0
            is_exact = len(reruns) > 1 and scatter <= rounding
            if distance <= max(rounding, SCATTERS * scatter):
                del unsettled[name]
            elif is_exact or len(reruns) == MOST_RERUNS:
                raise refusal(f"gives a result that differs by up to {abs(differences).max():.3g}")
