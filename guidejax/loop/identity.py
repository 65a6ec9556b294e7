"""Whether a simulator that has changed still gives the curves in a journal."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from guidejax.errors import InputError
from guidejax.loop.campaign import Campaign
from guidejax.loop.execution import Outcome
from guidejax.storage.files import FilePath

ROUNDING = 1e-5  # Of the runs' range. Single precision on another machine differs by less.
MOST_RERUNS = 4
SCATTERS = 6  # How far a noisy simulator's mean may lie from the old curve, in its own scatter.


def require_same_curves(
    campaign: Campaign, rerun: Callable[[pd.DataFrame], Outcome], journal: FilePath
) -> None:
    """Run the journal's latest design again, and more often if a difference may be noise."""
    design, old = campaign.answers[-1]
    rounding = ROUNDING * np.ptp(campaign.start.responses)
    refusal = (
        f"{journal} cannot be resumed. Its runs were made with another simulator: for one of its "
        "designs, this one {}. Go back to that simulator, or start a new journal."
    )
    misses: list[np.ndarray] = []
    while len(misses) < MOST_RERUNS:
        curve, failure = rerun(pd.DataFrame([design], columns=campaign.start.space.names))
        if curve is None:
            raise InputError(refusal.format(f"fails ({failure.rstrip('.')})"))
        misses.append(curve - old)
        shared = np.array(misses)[:, np.isfinite(misses).all(0)]
        if not shared.size:
            raise InputError(refusal.format("gives other points"))
        distance = np.sqrt(np.mean(shared.mean(0) ** 2))
        scatter = np.sqrt(shared.var(0, ddof=1).mean()) if len(misses) > 1 else 0
        if distance <= max(rounding, SCATTERS * scatter):
            return
        if len(misses) > 1 and scatter <= rounding:
            break
    raise InputError(refusal.format(f"gives a curve that differs by up to {abs(shared).max():.3g}"))
