"""The kinds of design parameter.

Each is a list of `pieces`, closed intervals of a number: its value, or a label's index.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Real as Number
from typing import Any

import numpy as np

from guidejax.errors import InputError

Intervals = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Real:
    """A number from `low` to `high`, outside the open intervals `gaps`.

    With `log=True` it is sampled, and shown to the surrogate, on a logarithmic scale.
    """

    low: float
    high: float
    log: bool = False
    gaps: Intervals = ()

    def __post_init__(self) -> None:
        if not all(_is_number(end) and math.isfinite(end) for end in (self.low, self.high)):
            raise InputError(f"Bounds must be finite numbers, not {self.low!r} and {self.high!r}.")
        object.__setattr__(self, "low", float(self.low))
        object.__setattr__(self, "high", float(self.high))
        object.__setattr__(self, "gaps", tuple(sorted((float(a), float(b)) for a, b in self.gaps)))
        if not self.pieces:
            raise InputError(f"The range from {self.low:g} to {self.high:g} is empty.")
        if self.log and self.low <= 0:
            raise InputError(f"A logarithmic range must be above 0, but starts at {self.low:g}.")

    @property
    def pieces(self) -> Intervals:
        starts = [self.low, *(max(end, self.low) for _, end in self.gaps)]
        ends = [*(min(start, self.high) for start, _ in self.gaps), self.high]
        return tuple((a, b) for a, b in zip(starts, ends, strict=True) if a <= b)

    def share(self, values: Any) -> Any:
        """0 at `low` and 1 at `high`, on the parameter's own scale."""
        low, high, values = (np.log(x) if self.log else x for x in (self.low, self.high, values))
        return (values - low) / (high - low or 1)

    def between(self, low: float | None, high: float | None) -> Real:
        """The same kind with other bounds. A range inside a gap overrides the gap."""
        low, high = self.low if low is None else low, self.high if high is None else high
        bare = replace(self, low=low, high=high, gaps=())
        if self.gaps and all(a == b for a, b in self.pieces):  # Choices stay choices.
            if not (kept := [a for a, _ in self.pieces if low <= a <= high]):
                raise InputError(f"None of its values lies from {low:g} to {high:g}.")
            return replace(self, low=kept[0], high=kept[-1])
        return replace(bare, gaps=tuple(g for g in self.gaps if not g[0] < low <= high < g[1]))

    def __str__(self) -> str:
        ranges = " or ".join(f"{a:g}" if a == b else f"from {a:g} to {b:g}" for a, b in self.pieces)
        if all(a == b for a, b in self.pieces):
            return f"fixed at {ranges}" if len(self.pieces) == 1 else ranges
        kind = "a whole number" if isinstance(self, Integer) else "a number"
        return f"{kind} {ranges}, on a log scale" if self.log else f"{kind} {ranges}"


@dataclass(frozen=True)
class Integer(Real):
    """A whole number from `low` to `high`, both included."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(end != round(end) for piece in self.pieces for end in piece):
            raise InputError(f"An integer needs whole bounds, not {self.low:g} and {self.high:g}.")


@dataclass(frozen=True)
class Categorical:
    """One of `labels`. Those in `excluded` keep their index but are not offered."""

    labels: tuple[str | bool, ...]
    excluded: tuple[str | bool, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "labels", tuple(self.labels))
        object.__setattr__(self, "excluded", tuple(self.excluded))
        if len(set(self.labels)) < len(self.labels):
            raise InputError(f"The labels {list(self.labels)} repeat.")
        if not self.offered:
            raise InputError("The list of choices is empty.")

    @property
    def offered(self) -> tuple[str | bool, ...]:
        return tuple(label for label in self.labels if label not in self.excluded)

    @property
    def pieces(self) -> Intervals:
        return tuple((self.labels.index(label),) * 2 for label in self.offered)

    def only(self, labels: Any) -> Categorical:
        if unknown := [label for label in labels if label not in self.labels]:
            raise InputError(f"{unknown[0]!r} is not one of the labels {list(self.labels)}.")
        return Categorical(self.labels, tuple(x for x in self.labels if x not in labels))

    def __str__(self) -> str:
        return " or ".join(map(str, self.offered))


Parameter = Real | Categorical


def as_parameter(statement: Any) -> Parameter:
    """Read `(low, high)` as a range, a list as choices, and a number or a label as fixed."""
    if isinstance(statement, Real | Categorical):
        return statement
    if _is_number(statement):
        return Real(statement, statement)
    if isinstance(statement, str | bool):
        return Categorical((statement,))
    if not isinstance(statement, tuple | list | np.ndarray | range):
        raise InputError(f"{statement!r} is not (low, high), a list of choices, Real or Integer.")
    values: list[Any] = [
        value.item() if isinstance(value, np.generic) else value for value in statement
    ]
    if all(isinstance(value, str | bool) for value in values):
        return Categorical(tuple(values))
    if not all(map(_is_number, values)):
        raise InputError(f"The choices {values} must be all numbers or all labels.")
    if isinstance(statement, tuple | np.ndarray):
        if len(values) != 2:
            raise InputError(f"A range is (low, high), not {statement!r}; choices go in a list.")
        return Real(*values)
    levels = sorted(set(values))
    return Real(levels[0], levels[-1], gaps=tuple(pairwise(levels)))


def is_fixed(parameter: Parameter) -> bool:
    return parameter.pieces[0][0] == parameter.pieces[-1][1]


def is_discrete(parameter: Parameter) -> bool:
    return isinstance(parameter, Integer) or all(a == b for a, b in parameter.pieces)


def is_log(parameter: Parameter) -> bool:
    return isinstance(parameter, Real) and parameter.log


def _is_number(value: Any) -> bool:
    return isinstance(value, Number) and not isinstance(value, bool)
