"""Which parameters, and which scatter, matter most to the designs that were found."""

from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.inverse.likelihood.assembly import assemble
from guidejax.inverse.likelihood.joint import Likelihood
from guidejax.model.model import Model
from guidejax.model.response import REPORTED_POINTS
from guidejax.problem.checklist import Checklist
from guidejax.problem.parameters import Categorical, Parameter, is_discrete
from guidejax.problem.space import Space

NUDGE = 0.05  # Of a parameter's range.
DESIGNS = 8  # The most that are tried, from all along the list.
MOST_NUDGES = 256
MOST_NUDGES_WITH_SCATTER = 96


def sensitivity(
    model: Model, checklist: Checklist, space: Space, designs: pd.DataFrame
) -> pd.DataFrame:
    """The table of `Result.sensitivity`, from a few of the designs."""
    names, scattered = model.space.names, checklist.spec.scatter
    table = pd.DataFrame(index=pd.Index([n for n in names if n in space.names or n in scattered]))
    table["loss_if_moved"] = np.nan
    if not len(designs):
        return table
    likelihood = assemble(model, checklist, space, REPORTED_POINTS)
    budget = MOST_NUDGES_WITH_SCATTER if scattered else MOST_NUDGES
    count = np.clip(budget // (2 * len(space.names)), 1, min(DESIGNS, len(designs)))
    vectors = space.vectors(designs)[np.linspace(0, len(designs) - 1, count).astype(int)]

    def probabilities(likelihood: Likelihood, vectors: Float[np.ndarray, "*n d"]) -> np.ndarray:
        offsets = (vectors - space.origin).reshape(-1, len(space.names))
        return np.exp(likelihood.score_all(offsets).whole.astype(float)).reshape(vectors.shape[:-1])

    usual = probabilities(likelihood, vectors).mean()
    moved = np.tile(vectors, (len(space.names), 2, 1, 1))
    for at, name in enumerate(space.names):
        moved[at, :, :, at] = _neighbours(model.space.parameters[name], vectors[:, at])
    table.loc[list(space.names), "loss_if_moved"] = usual - probabilities(likelihood, moved).mean(
        (1, 2)
    )
    if (scatter := likelihood.scatter) is not None:
        for name in scattered:
            exact = replace(scatter, parts=scatter.parts * (np.array(names) != name))
            gain = probabilities(replace(likelihood, scatter=exact), vectors).mean() - usual
            table.loc[name, "gain_if_exact"] = gain
    return table.sort_values("loss_if_moved", ascending=False, kind="stable")


def _neighbours(kind: Parameter, values: Float[np.ndarray, " n"]) -> Float[np.ndarray, "2 n"]:
    """Values a little lower and a little higher. At an end of the range, both go inward."""
    sides = np.array([[-1], [1]])
    if isinstance(kind, Categorical):
        return (values + sides) % len(kind.labels)
    if kind.log:
        moved = values * (kind.high / kind.low) ** (NUDGE * sides)
    else:
        moved = values + sides * NUDGE * (kind.high - kind.low)
    if is_discrete(kind) and kind.gaps:
        levels = np.unique(kind.pieces)
        places = abs(values[:, None] - levels).argmin(1) + sides
        moved = np.where(places < len(levels), levels[places % len(levels)], np.inf)
        moved = np.where(places < 0, -np.inf, moved)
    elif is_discrete(kind):
        moved = values + sides * np.ceil(abs(moved - values))
    outside = (moved < kind.low) | (moved > kind.high)
    return np.where(outside.all(0), values, np.where(outside, moved[::-1], moved))
