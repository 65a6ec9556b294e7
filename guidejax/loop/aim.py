"""What to aim at while the target is improbable: its band, widened until a step is plausible."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from guidejax.inverse.posterior import Posterior

PLAUSIBLE = 0.2
MAX_SLACK = 1e6
BISECTIONS = 8


class Aim(NamedTuple):
    """A posterior, with every limit moved outward by `slack` times its tolerance."""

    exact: Posterior
    slack: float = 0.0

    @property
    def posterior(self) -> Posterior:
        return replace(self.exact, likelihood=self.exact.likelihood.widened(self.slack))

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
