"""What to aim at while the target is improbable: its limits, widened until a step is plausible."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from guidejax.inverse.posterior import Posterior

PLAUSIBLE = 0.2  # A probability. A lower one makes bolder steps, of which fewer land.
MAX_SLACK = 1e6  # Tolerances. So far out, the limits are as good as gone.
BISECTIONS = 8  # Of log(1 + slack), which finds 1 + slack to within 6%.


class Aim(NamedTuple):
    """The `exact` posterior, and the `slack` in tolerances by which each limit moves outward."""

    exact: Posterior
    slack: float = 0.0

    @property
    def posterior(self) -> Posterior:
        """The posterior for the widened limits."""
        return replace(self.exact, likelihood=self.exact.likelihood.widened(self.slack))

    def within_reach(self, positions: Float[np.ndarray, "n free"]) -> Aim:
        """The aim with the least slack at which one of these designs has a plausible chance."""

        def best_log_probability(log_slack: float) -> float:
            widened = self._replace(slack=np.expm1(log_slack)).posterior
            return widened.evaluate_all(positions).log_likelihood.max()

        # Even the widest band falls short of certainty where runs may fail.
        low, high = 0.0, np.log1p(MAX_SLACK)
        needed = np.log(PLAUSIBLE) + best_log_probability(high)
        if best_log_probability(low) >= needed:
            return self._replace(slack=0.0)
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            low, high = (low, middle) if best_log_probability(middle) >= needed else (middle, high)
        return self._replace(slack=float(np.expm1(high)))
