"""How well a model does on runs that neither its training nor its calibration saw."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from textwrap import indent
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from guidejax.storage.trees import stored_as

BIN_EDGES = (0.1, 0.3, 0.5, 0.7, 0.9)
PROMISE = 0.8  # The share of the runs that keep within a tolerance.
# What the verdict's words mean.
LEAST_EXPLAINED = 0.25  # With a lower R², the data cannot support design.
COARSE = 0.3  # A band is coarse from this share of the tolerance that needs no model.
MUCH_NARROWER = (
    0.5  # A stretch of the curve is named if its band is under this share of the whole's.
)
WORTH_MORE_RUNS = 1.1  # The `doubling_gain` from which more runs would help.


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
    """Held-out figures. A tolerance is what 80% of runs keep to around their prediction.

    If the curves jump, that holds all along them but at the jump.

    Attributes:
        surrogate: What was trained, or chosen.
        scores: Each candidate's `measure` on the first split; the least is best.
        runs: How many runs the figures come from.
        rmse: The error of the predicted curves, in the user's units.
        explained: The share of the curves' variance that the predictions explain (R²).
        tolerance: For the whole curve at once.
        brier: The Brier score on practice bands, which are chosen to be hard to call.
        reliability: For bins of those bands, the mean claim, the rate of success and the count.
        relative: The curves span decades, and every tolerance is a share of the curve's value.
        notes: The runs that were left out, in sentences.
        along: Each point's x, and the tolerance for that point alone.
        stretches: The first x, the last x and the tolerance of each part of the curve.
        blind_tolerance: What the runs keep to around their mean curve, with no model at all.
        doubling_gain: The factor by which the last doubling of the runs cut the error.
        measure: What `scores` are.
        is_number: The response is a number, and no curve.
        axes: The response's titles of x and of its values.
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
    # A file of format 1 has none of the rest.
    relative: bool = False
    notes: tuple[str, ...] = ()
    along: Float[np.ndarray, "2 k"] | None = None
    stretches: Float[np.ndarray, "s 3"] | None = None
    blind_tolerance: float = np.inf
    doubling_gain: float | None = None
    measure: str = "loss on practice bands"
    is_number: bool = False
    axes: tuple[str, str] = ("", "")

    @property
    def calibration_error(self) -> float:
        """The mean gap between a claimed probability and how often it came true."""
        return calibration_error(self.reliability)

    @property
    def usable(self) -> bool:
        return self.explained >= LEAST_EXPLAINED

    @property
    def verdict(self) -> str:
        """What bands the model can serve, and whether more runs would narrow them."""
        kind = "value" if self.is_number else "curve"
        if not self.usable:
            return (
                f"The data cannot support design: the model explains {max(self.explained, 0):.1%} "
                f"of how the {kind}s differ, so one design is about as likely as another. Add "
                f"runs, or the parameters that drive the {kind}."
            )
        if self.is_number:
            return (
                f"{PROMISE:.0%} of runs lie within {self._band(self.tolerance)} of their predicted "
                f"value, against {self._band(self.blind_tolerance)} of the mean with no model."
                f"{self._outlook()}"
            )
        sentence = (
            f"The data supports design to a tolerance of about {self._band(self.tolerance)} or "
            f"wider over the whole curve{', except at its jump' if self.jumps else ''}."
        )
        if self.tolerance > COARSE * self.blind_tolerance:
            sentence += (
                f" That is coarse, since the runs lie within {self._band(self.blind_tolerance)} of "
                "their mean curve anyway."
            )
        return f"{sentence}{self._best_stretch()}{self._outlook()}"

    def plot(self) -> Any:
        """Claims against outcomes, and the error along the curve, as a matplotlib figure."""
        from guidejax.report.reliability import reliability_figure

        return reliability_figure(self)

    def __str__(self) -> str:
        lines = [*self.notes, f"Surrogate: {self.surrogate}."]
        if len(self.scores) > 1:
            scores = ", ".join(f"{name} {score:.3g}" for name, score in self.scores.items())
            lines[-1] += f" The errors in a first trial were: {scores}."
        lines += [
            f"Tested on {self.runs:,} runs, each left out of the training that predicted it:",
            f"  The typical error (RMSE) is {self.rmse:.3g}.",
            f"  Its probabilities are off by {100 * self.calibration_error:.1f} percentage points "
            "on average.",
        ]
        if self.stretches is not None:
            lines.append(f"  {PROMISE:.0%} of the runs stay this near to their prediction:")
            lines += [f"    {self._band(t)} {_where(a, b)}" for a, b, t in self.stretches]
        return "\n".join([*lines, self.verdict])

    def _best_stretch(self) -> str:
        if self.stretches is None:
            return ""
        # Where the runs never differ, there is nothing to design.
        start, stop, least = min(self.stretches, key=lambda row: row[2] or np.inf)
        if not 0 < least < MUCH_NARROWER * self.tolerance:
            return ""
        return f" {_where(start, stop).capitalize()}, {self._band(least)} will do."

    def _band(self, tolerance: float) -> str:
        return f"±{100 * tolerance:.2g}% of the value" if self.relative else f"±{tolerance:.3g}"

    def _outlook(self) -> str:
        if self.doubling_gain is None:
            return ""
        if self.doubling_gain < WORTH_MORE_RUNS:
            return " More runs would help little: half as many did almost as well."
        cut = 1 - 1 / self.doubling_gain
        return f" More runs would help: the error is {cut:.0%} less than with half as many."


def _where(start: float, stop: float) -> str:
    return f"at x = {start:.4g}" if start == stop else f"from x = {start:.4g} to {stop:.4g}"


class Validations(Mapping[str, Validation]):
    """The held-out figures of each named response."""

    def __init__(self, by_name: dict[str, Validation]):
        self._by_name = by_name

    def __getitem__(self, name: str) -> Validation:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    @property
    def usable(self) -> bool:
        return all(each.usable for each in self.values())

    @property
    def verdict(self) -> str:
        return " ".join(f"{name}: {each.verdict}" for name, each in self.items())

    def plot(self) -> Any:
        """A row of plots for each response, as a matplotlib figure."""
        from guidejax.report.reliability import reliability_figure

        return reliability_figure(self)

    def __str__(self) -> str:
        return "\n".join(f"{name}:\n{indent(str(each), '  ')}" for name, each in self.items())

    __repr__ = __str__
