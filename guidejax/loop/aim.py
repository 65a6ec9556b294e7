"""What to aim at while the target is improbable: its band, widened until a step is plausible."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from guidejax.inverse.posterior import Posterior
from guidejax.problem.band import Band

PLAUSIBLE = 0.2
MAX_SLACK = 1e6
BISECTIONS = 8
OPEN_WIDTH = 0.1  # Stands in for a one-sided point's tolerance, in the runs' standard deviations.


class Aim(NamedTuple):
    """A posterior whose band each edge leaves by `slack` tolerances."""

    exact: Posterior
    slack: float = 0.0

    @property
    def band(self) -> Band:
        lower, upper = self.exact.band
        half = (upper - lower) / 2
        margin = self.slack * np.where(np.isfinite(half) & (half > 0), half, OPEN_WIDTH)
        return Band(lower - margin, upper + margin)

    @property
    def posterior(self) -> Posterior:
        return replace(self.exact, band=self.band)

    def within_reach(self, positions: Float[np.ndarray, "n free"]) -> "Aim":
        """The least slack at which one of these designs has a plausible chance."""

        def best(log_slack: float) -> float:
            widened = self._replace(slack=np.expm1(log_slack)).posterior
            return widened.points(positions).log_likelihood.max()

        # Even the widest band falls short of certainty where runs may fail.
        low, high = 0.0, np.log1p(MAX_SLACK)
        needed = np.log(PLAUSIBLE) + best(high)
        if best(low) >= needed:
            return self._replace(slack=0.0)
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            low, high = (low, middle) if best(middle) >= needed else (middle, high)
        return self._replace(slack=float(np.expm1(high)))
