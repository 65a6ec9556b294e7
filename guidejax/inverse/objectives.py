"""A spec's objectives as a search sees them: quickly, and in single precision."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from guidejax.inverse.likelihood.outcome import in_units
from guidejax.inverse.likelihood.runs import Conditions
from guidejax.inverse.likelihood.views import View
from guidejax.model.model import Model
from guidejax.problem.checklist import Checklist, united
from guidejax.problem.formulas import Formula
from guidejax.runtime.batching import batch_map


class Objectives(eqx.Module):
    """A cost is an objective times its sign, so that less is better."""

    views: tuple[View, ...]
    conditions: Conditions
    formulas: tuple[Formula, ...] = eqx.field(static=True)
    signs: tuple[int, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, model: Model, checklist: Checklist, conditions: Conditions) -> Objectives:
        _, signs, formulas = zip(*checklist.objectives, strict=True)
        needs, names = united([f.needs(model.layout) for f in formulas]), model.layout.names
        views = (View.of(model.responses[names.index(name)], kept) for name, kept in needs.items())
        return cls(tuple(views), conditions, formulas, signs)

    def costs_of(self, offsets: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n objectives"]:
        """For designs made as drawn, at the worst of the conditions. It runs on the host."""
        return batch_map(_costs, offsets, self, chunk=64).astype(float)


def _costs(offsets: Float[Array, " d"], objectives: Objectives) -> Float[Array, " objectives"]:
    views, runs = objectives.views, objectives.conditions.runs(offsets)
    means = [jax.vmap(view.forecast)(runs).mean for view in views]
    inputs = in_units(views, runs + objectives.conditions.origin, means)
    pairs = zip(objectives.signs, objectives.formulas, strict=True)
    return jnp.stack([(sign * formula(inputs)).max() for sign, formula in pairs])
