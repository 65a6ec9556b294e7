"""A specification put to a model: `probability`, `posterior`, and what a search starts from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from guidejax.errors import require_count
from guidejax.inverse.likelihood.assembly import assemble
from guidejax.inverse.likelihood.terms import BandTerm
from guidejax.inverse.objectives import Objectives
from guidejax.inverse.posterior import Posterior
from guidejax.model.model import Model, require_model
from guidejax.model.response import REPORTED_POINTS
from guidejax.problem.chart import Chart, Encoder
from guidejax.problem.checklist import Checklist
from guidejax.problem.dataset import Dataset
from guidejax.problem.formulas import Inputs
from guidejax.problem.space import Space
from guidejax.problem.spec import Spec, as_spec
from guidejax.problem.target import Target


@dataclass(frozen=True, eq=False)
class Question:
    """Which designs in a space meet a spec, according to a model.

    Attributes:
        space: Where to search. It has none of the conditions.
        objectives: `None` if the spec has none.
    """

    model: Model
    checklist: Checklist
    space: Space
    posterior: Posterior
    objectives: Objectives | None

    @classmethod
    def of(cls, model: Model, wanted: Target | Spec, space: Space, points: int) -> Question:
        """`space` is in the model's terms already, and `points` sets the likelihood's accuracy."""
        require_count("points", points, 1, 2**20)
        spec = as_spec(wanted)
        checklist = checklist_for(model, spec, space)
        space = space.without(*spec.conditions)
        space.sample(1)  # An empty space is refused here.
        likelihood = assemble(model, checklist, space, points)
        objectives = None
        if checklist.objectives:
            objectives = Objectives.of(model, checklist, likelihood.conditions)
        return cls(model, checklist, space, Posterior(likelihood, Chart.of(space)), objectives)

    @property
    def spec(self) -> Spec:
        return self.checklist.spec

    @cached_property
    def without_scatter(self) -> Posterior:
        """The posterior of parts that are made exactly as drawn, which costs far less."""
        if not self.spec.scatter:
            return self.posterior
        return replace(self.posterior, likelihood=self.posterior.likelihood.without_scatter())

    def features(self, vectors: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n features"]:
        """Designs on a scale on which the distances between them can be compared."""
        encoder = Encoder.of(self.space, self.posterior.chart.region.probes())
        return encoder(vectors - self.space.origin)

    def costs(self, vectors: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n objectives"]:
        """The predicted objectives times their signs, at the worst of the conditions."""
        checklist, count = self.checklist, len(self.checklist.objectives)
        if not count or not len(vectors):
            return np.zeros((len(vectors), count))
        runs = self.spec.runs(self.space.frame(vectors))
        values = self.model.space.vectors(runs), self.model.predicted_values(runs)
        costs = checklist.objective_values(*values) * [each.sign for each in checklist.objectives]
        return costs.reshape(len(vectors), -1, count).max(1)

    def predicted_objectives(
        self, vectors: Float[np.ndarray, "n d"]
    ) -> Float[np.ndarray, "n objectives"]:
        return self.costs(vectors) * np.array([each.sign for each in self.checklist.objectives])

    def met_by(self, data: Dataset, slack: float = 0.0) -> Bool[np.ndarray, " n"]:
        """Which runs meet every requirement, when each is widened by `slack` tolerances."""
        likelihood, met = self.posterior.likelihood.widened(slack), np.ones(len(data), bool)
        inputs = Inputs.of(data.layout, self.model.space.vectors(data.designs), data.values)
        for term in likelihood.terms:
            if not isinstance(term, BandTerm):
                met &= np.asarray(term.formula(inputs, term.bound) + term.slack >= 0)
                continue
            view = likelihood.views[term.view]
            model = self.model.responses[data.layout.names.index(view.name)]
            curves = model.standardise(data.values[:, data.layout.slices[view.name]])
            met &= term.limits.contains(curves[:, view.indices])
        return met


def checklist_for(model: Model, spec: Spec, space: Space) -> Checklist:
    """A constraint of the space that names a condition must hold at each, as a requirement does."""
    return Checklist(spec.amended(space.rules_on(*spec.conditions)), model.space, model.layout)


def probability(model: Model, target: Target | Spec, designs: Any) -> Float[np.ndarray, " n"]:
    """For each design, inside the model's space or not, the number that `design` reports."""
    require_model(model)
    checklist = Checklist(as_spec(target), model.space, model.layout)
    space = checklist.design_space
    offsets = space.offsets(designs)
    return np.exp(
        assemble(model, checklist, space, REPORTED_POINTS).score_all(offsets).whole.astype(float)
    )


def posterior(
    model: Model, target: Target | Spec, space: Space | None = None, *, points: int = 256
) -> Posterior:
    """The posterior on `space`, or on the model's own. `points` sets the likelihood's accuracy."""
    require_model(model)
    return Question.of(model, target, model.space.narrow(space), points).posterior
