"""How well a model does on runs that neither its training nor its calibration saw."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from guidejax.storage.trees import stored_as

BIN_EDGES = (0.1, 0.3, 0.5, 0.7, 0.9)
LEAST_EXPLAINED = 0.25
PROMISE = 0.8


def reliability(
    probability: Float[np.ndarray, " m"], outcomes: Bool[np.ndarray, " m"]
) -> Float[np.ndarray, "bins 3"]:
    """The mean claim, the rate of success and the count, in each bin of claims that has any."""
    bins = np.digitize(probability, BIN_EDGES)
    groups = [bins == index for index in np.unique(bins)]
    return np.array([(probability[g].mean(), outcomes[g].mean(), g.sum()) for g in groups], float)


def calibration_error(table: Float[np.ndarray, "bins 3"]) -> float:
    """The gap between claim and outcome in a `reliability` table, weighted by count."""
    return float(np.average(abs(table[:, 0] - table[:, 1]), weights=table[:, 2]))


@stored_as("validation")
@dataclass(frozen=True)
class Validation:
    """Held-out figures.

    Attributes:
        surrogate: What was trained, or chosen.
        scores: Each candidate's log loss on held-out bands; the least is best.
        runs: How many runs the figures come from.
        rmse: The error of the predicted curves, in the user's units.
        explained: The share of the curves' variance that the predictions explain (R²).
        tolerance: The narrowest that can usefully be promised: 80% of runs stay this near their
            prediction all along the curve, or if the curves jump, all along it but at the jump.
        brier: The Brier score on practice bands, which are chosen to be hard to call.
        reliability: For bins of those bands, the mean claim, the rate of success and the count.
        relative: The curves span decades, and `tolerance` is a share of each value.
        notes: The runs that were left out, in sentences.
    """

    surrogate: str
    scores: dict[str, float]
    runs: int
    rmse: float
    explained: float
    tolerance: float
    brier: float
    reliability: Float[np.ndarray, "bins 3"]
    jumps: bool = False
    relative: bool = False
    notes: tuple[str, ...] = ()

    @property
    def calibration_error(self) -> float:
        return calibration_error(self.reliability)

    @property
    def usable(self) -> bool:
        return self.explained >= LEAST_EXPLAINED

    @property
    def verdict(self) -> str:
        explains = (
            f"the model explains {np.clip(self.explained, 0, 0.999):.1%} of how the curves differ"
        )
        if self.usable:
            return f"The data supports design: {explains}."
        return (
            f"The data cannot support design: {explains}, so one design is about as likely as "
            "another. Add runs, or the parameters that drive the curve."
        )

    def plot(self) -> Any:
        """The reliability plot, as a matplotlib figure."""
        from guidejax.report.plots import reliability_figure

        return reliability_figure(self)

    def __str__(self) -> str:
        scores = ", ".join(f"{name} {score:.3f}" for name, score in self.scores.items())
        choice = f", by held-out band loss ({scores})" if len(self.scores) > 1 else ""
        tolerance = (
            f"{self.tolerance:.2%} of each value" if self.relative else f"{self.tolerance:.3g}"
        )
        return "".join(f"{note}\n" for note in self.notes) + (
            f"Surrogate: {self.surrogate}{choice}.\n"
            f"On {self.runs:,} held-out runs: RMSE {self.rmse:.3g}; claimed probabilities are "
            f"within {100 * self.calibration_error:.1f} points of the outcome on average.\n"
            f"Narrowest useful tolerance: ±{tolerance}, which {PROMISE:.0%} of runs keep "
            f"to around their prediction{', except at their jump' * self.jumps}.\n{self.verdict}"
        )


def summarise(
    surrogate: str,
    scores: dict[str, float],
    errors: Float[np.ndarray, "n k"],
    curves: Float[np.ndarray, "n k"],
    probability: Float[np.ndarray, " m"],
    outcomes: Bool[np.ndarray, " m"],
    at_jump: Bool[np.ndarray, "n k"] | None,
    relative: Float[np.ndarray, "n k"] | None,
    notes: tuple[str, ...],
) -> Validation:
    squared = float(np.mean(errors**2))
    apart = errors if relative is None else relative
    apart = apart if at_jump is None else apart * ~at_jump
    return Validation(
        surrogate,
        scores,
        len(errors),
        squared**0.5,
        1 - squared / max(float(curves.var(0).mean()), 1e-300),
        float(np.quantile(abs(apart).max(1), PROMISE)),
        float(np.mean((probability - outcomes) ** 2)),
        reliability(probability, outcomes),
        at_jump is not None,
        relative is not None,
        notes,
    )
