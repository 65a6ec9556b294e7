"""A specification in the terms of one set of parameters and responses."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from guidejax.errors import InputError
from guidejax.problem.band import Limits
from guidejax.problem.columns import as_frame
from guidejax.problem.formula_checker import FormulaChecker
from guidejax.problem.formulas import Comparison, Formula, Inputs, Needs, name_of
from guidejax.problem.parameters import Categorical
from guidejax.problem.responses import Layout
from guidejax.problem.space import Space
from guidejax.problem.spec import Spec
from guidejax.problem.target import Target, require_target


class Derived(NamedTuple):
    """An entry of `require`. It holds where its margin, is 0 or more."""

    name: str
    comparisons: list[Comparison]

    def margins(self, inputs: Inputs) -> Float[np.ndarray, " n"]:
        return np.min([formula(inputs, bound) for formula, bound, _ in self.comparisons], axis=0)

    def needs(self, layout: Layout) -> list[Needs]:
        return [formula.needs(layout) for formula, *_ in self.comparisons]


class Banded(NamedTuple):
    """An entry of `bands`."""

    name: str
    response: str
    target: Target
    limits: Limits

    def margins(self, inputs: Inputs) -> Float[np.ndarray, " n"]:
        curves, (lower, upper) = inputs.responses[self.response].y, self.limits.band
        curves = self.limits.between.extend(curves)
        return np.minimum(curves - lower, upper - curves).min(-1)

    def needs(self, layout: Layout) -> list[Needs]:
        return [{self.response: self.limits.needed}]


class Objective(NamedTuple):
    """`sign` times the formula is to be small."""

    name: str
    sign: int
    formula: Formula


class Checklist:
    """Every name in the spec is checked here, before anything is trained, searched or run.

    Attributes:
        space: That of the runs, which has the conditions among its parameters.
        requirements: The entries of `require`, and then those of `bands`.
    """

    def __init__(self, spec: Spec, space: Space, layout: Layout):
        if not (spec.require or spec.bands or spec.has_objectives):
            raise InputError("The spec asks for nothing. Give it a requirement or an objective.")
        self.spec, self.space, self.layout = spec, space, layout
        self._check_parameters()
        checker = FormulaChecker(space, layout)
        entries: list[Any] = [Derived(name_of(s), checker.requirement(s)) for s in spec.require]
        entries += [self._banded(name, target) for name, target in spec.bands.items()]
        self.requirements: list[Derived | Banded] = _named_apart(entries)
        signed = [(1, s) for s in spec.minimise] + [(-1, s) for s in spec.maximise]
        objectives = [Objective(name_of(s), sign, checker.objective(s)) for sign, s in signed]
        self.objectives: list[Objective] = _named_apart(objectives)

    @property
    def names(self) -> list[str]:
        return [requirement.name for requirement in self.requirements]

    @property
    def design_space(self) -> Space:
        """The space without the conditions."""
        return self.space.without(*self.spec.conditions)

    @property
    def needs(self) -> Needs:
        """The points of each response on which the requirements depend."""
        return united([each for entry in self.requirements for each in entry.needs(self.layout)])

    @property
    def needed(self) -> Bool[np.ndarray, " size"]:
        """Which of a run's values the requirements or the objectives depend on."""
        needs = united([self.needs, *(o.formula.needs(self.layout) for o in self.objectives)])
        return np.concatenate(
            [needs.get(r.name, np.zeros(len(r.places), bool)) for r in self.layout]
        )

    def runs(self, designs: Any) -> Float[np.ndarray, "n conditions d"]:
        """The vectors of each design at every combination of the conditions."""
        table = as_frame(designs, self.design_space.names)
        vectors = self.space.vectors(self.spec.runs(table))
        return vectors.reshape(len(table), len(self.spec.combinations), len(self.space.names))

    def margins(
        self, vectors: Float[np.ndarray, "n d"], values: Float[np.ndarray, "n size"]
    ) -> Float[np.ndarray, "n requirements"]:
        """By how much each run meets each requirement, in its units; NaN if the run lacks it."""
        inputs = Inputs.of(self.layout, vectors, values)
        margins = [requirement.margins(inputs) for requirement in self.requirements]
        return np.reshape(margins, (len(margins), len(vectors))).T

    def objective_values(
        self, vectors: Float[np.ndarray, "n d"], values: Float[np.ndarray, "n size"]
    ) -> Float[np.ndarray, "n objectives"]:
        inputs = Inputs.of(self.layout, vectors, values)
        found = [np.asarray(objective.formula(inputs)) for objective in self.objectives]
        return np.reshape(found, (len(found), len(vectors))).T

    def _check_parameters(self) -> None:
        spec, space = self.spec, self.space
        for what, names in (("conditions", spec.conditions), ("scatter", spec.scatter)):
            if unknown := [name for name in names if name not in space.names]:
                listed = ", ".join(space.names)
                raise InputError(f"{what}: {unknown[0]!r} is not one of the parameters, {listed}.")
        if labelled := [n for n in spec.scatter if isinstance(space.parameters[n], Categorical)]:
            raise InputError(f"scatter: {labelled[0]!r} is a label, which cannot deviate.")
        if len(spec.conditions) == len(space.names):
            raise InputError("Every parameter is a condition, so nothing is left to design.")
        for name, levels in spec.conditions.items():
            Space({name: space.parameters[name]}).vectors(pd.DataFrame({name: levels}))

    def _banded(self, name: str | None, target: Target) -> Banded:
        response = self.layout.curve(name)
        try:
            limits = require_target(target, response.reordered).limits(response.places)
        except InputError as error:
            raise InputError(f"The band of {name!r}: {error}" if name else str(error)) from None
        return Banded(response.name, response.name, target, limits)


def united(needs: list[Needs]) -> Needs:
    """The points of each response that any of these needs."""
    names = dict.fromkeys(name for each in needs for name in each)
    return {name: np.any([each[name] for each in needs if name in each], axis=0) for name in names}


def _named_apart(entries: list[Any]) -> list[Any]:
    """Two functions can have one name, and a table's columns cannot."""
    names = [entry.name for entry in entries]
    return [
        entry._replace(name=f"{name} {names[:at].count(name) + 1}")
        if names.count(name) > 1
        else entry
        for at, (name, entry) in enumerate(zip(names, entries, strict=True))
    ]
