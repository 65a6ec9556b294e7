"""A whole specification, as the user states it."""

import copy
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from guidejax.errors import InputError
from guidejax.problem.formulas import name_of
from guidejax.problem.scatter import Deviation, read_deviation
from guidejax.problem.target import Target

MAX_REQUIREMENTS = 64
MAX_COMBINATIONS = 64
MAX_OBJECTIVES = 6

Statement = str | Callable[..., Any]
Statements = Statement | Iterable[Statement] | None


class Spec:
    """All that a design must do. It goes wherever a `Target` goes.

    Args:
        require: Text such as `"max(F) <= 55"`, over responses and parameters; or a JAX function
            `(responses, parameters) -> margin`, which holds where the margin is at least 0.
        bands: A `Target` for each named curve.
        conditions: Values of the parameters that the designer does not choose. Everything must
            hold at every combination of them.
        scatter: How a made part differs from its drawing. For each parameter, a number or a share
            such as `"2%"` is a uniform ± range, or give a NumPyro distribution of the deviation.
        minimise, maximise: Objectives, written like the sides of a requirement.
    """

    def __init__(
        self,
        require: Statements = (),
        *,
        bands: Mapping[str, Target] | Target | None = None,
        conditions: Mapping[str, Any] | None = None,
        scatter: Mapping[str, Any] | None = None,
        minimise: Statements = None,
        maximise: Statements = None,
    ):
        self.require = _statements(require, "require", MAX_REQUIREMENTS)
        # A band that comes without a name belongs to the only curve.
        self.bands: dict[Any, Target] = (
            {None: bands} if isinstance(bands, Target) else _by_name(bands, "bands", _band)
        )
        self.conditions: dict[str, list[Any]] = _by_name(conditions, "conditions", _levels)
        self.scatter: dict[str, Deviation] = _by_name(scatter, "scatter", read_deviation)
        self.minimise = _statements(minimise, "minimise", MAX_OBJECTIVES)
        self.maximise = _statements(maximise, "maximise", MAX_OBJECTIVES)
        if (count := prod(map(len, self.conditions.values()))) > MAX_COMBINATIONS:
            raise InputError(
                f"The conditions make {count:,} combinations; the limit is {MAX_COMBINATIONS}."
            )

    def amended(
        self, require: Statements = (), *, minimise: Statements = None, maximise: Statements = None
    ) -> Spec:
        """The spec with further requirements. Any objectives that are given replace its own."""
        spec, changes = copy.copy(self), Spec(require, minimise=minimise, maximise=maximise)
        spec.require = _statements([*self.require, *changes.require], "require", MAX_REQUIREMENTS)
        if changes.has_objectives:
            spec.minimise, spec.maximise = changes.minimise, changes.maximise
        return spec

    @property
    def has_objectives(self) -> bool:
        return bool(self.minimise or self.maximise)

    @property
    def lone_band(self) -> Target | None:
        """The band, if the spec asks for one band and nothing else."""
        rest = self.require or self.conditions or self.scatter or self.has_objectives
        return next(iter(self.bands.values())) if len(self.bands) == 1 and not rest else None

    @property
    def combinations(self) -> pd.DataFrame:
        """A row for each combination of the conditions; without any, one empty row."""
        return pd.DataFrame(product(*self.conditions.values()), columns=list(self.conditions))

    def runs(self, designs: pd.DataFrame) -> pd.DataFrame:
        """Each design at every combination of the conditions, design after design."""
        own = designs.drop(columns=list(self.conditions), errors="ignore")
        return own.merge(self.combinations, how="cross") if self.conditions else own

    def describe(self) -> list[str]:
        """A line for each part, as it was asked."""
        lines = [f"require: {name_of(statement)}" for statement in self.require]
        lines += [f"{name or 'wanted'}: {band.describe()}" for name, band in self.bands.items()]
        for name, values in self.conditions.items():
            lines.append(f"at every {name} of: {', '.join(map(str, values))}")
        for kind in dict.fromkeys(map(str, self.scatter.values())):
            names = [name for name, deviation in self.scatter.items() if str(deviation) == kind]
            lines.append(f"made to {kind}: {', '.join(names)}")
        lines += [f"minimise: {name_of(statement)}" for statement in self.minimise]
        return lines + [f"maximise: {name_of(statement)}" for statement in self.maximise]

    def __repr__(self) -> str:
        return "Spec(\n" + "".join(f"  {line}\n" for line in self.describe()) + ")"


def as_spec(wanted: object) -> Spec:
    """A target is the spec of one band."""
    if isinstance(wanted, Target):
        return Spec(bands=wanted)
    if not isinstance(wanted, Spec):
        raise InputError(f"The target must be a Target or a Spec, not {type(wanted).__name__}.")
    return wanted


def _statements(given: Any, what: str, most: int) -> tuple[Statement, ...]:
    is_one = isinstance(given, str) or callable(given) or not isinstance(given, Iterable)
    statements = () if given is None else (given,) if is_one else tuple(given)
    if isinstance(given, Mapping) or not all(isinstance(s, str) or callable(s) for s in statements):
        hint = " A Target goes in bands." if any(isinstance(s, Target) for s in statements) else ""
        raise InputError(f"{what} takes text or a function, or a list of them.{hint}")
    if len(statements := tuple(dict.fromkeys(statements))) > most:
        raise InputError(f"{what} has {len(statements)} entries; the limit is {most}.")
    return statements


def _by_name(given: Any, what: str, read: Callable[[Any], Any]) -> dict[Any, Any]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"{what} must be a mapping by name, not a {type(given).__name__}.")
    entries = {}
    for name, statement in (given or {}).items():
        try:
            entries[str(name)] = read(statement)
        except InputError as error:
            raise InputError(f"{what}, {name!r}: {error}") from None
    return entries


def _band(target: Any) -> Target:
    if not isinstance(target, Target):
        raise InputError(f"A band must be a Target, not a {type(target).__name__}.")
    return target


def _levels(values: Any) -> list[Any]:
    levels = np.asarray(values, object).ravel().tolist()
    if not levels or not all(isinstance(x, str | int | float | np.generic) for x in levels):
        raise InputError("Give a list of its values, such as [-20, 60].")
    return list(dict.fromkeys(levels))
