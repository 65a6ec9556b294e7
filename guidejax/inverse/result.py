"""The answer to a design problem."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.inverse import metrics
from guidejax.inverse.sensitivity import sensitivity
from guidejax.model.model import Model
from guidejax.problem.checklist import Checklist
from guidejax.problem.columns import with_columns
from guidejax.problem.space import Space
from guidejax.problem.spec import Spec
from guidejax.problem.target import Target
from guidejax.storage.files import FilePath


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """What `design` returns.

    Attributes:
        message: What was found, or why nothing was and what would help.
        designs: In the user's units and labels, the likeliest first, or the best by the first
            objective. Empty if none was found.
        probability: That each design works. Under scatter, it is the expected yield.
        requirements: For each design, the probability of each requirement by itself.
        objectives: For each design, their predicted values at the worst of the conditions.
        relaxations: If none was found, the requirements that could give way, and by how much.
        draws: All the equally weighted posterior draws, chain after chain. They take no account
            of scatter or of objectives.
        closest: One row: the first design or, if none was found, the nearest miss.
        diagnostics: Among others `r_hat`, `ess` and `divergences`, if there was sampling.
        target: The target or the spec, as it was given.
        checklist: All that was asked, in the model's terms.
        space: Where the search ran. It has none of the conditions.
        settings: The arguments of the call.
    """

    message: str
    designs: pd.DataFrame
    probability: Float[np.ndarray, " n"]
    requirements: pd.DataFrame
    objectives: pd.DataFrame
    relaxations: dict[str, float] = field(default_factory=dict)
    draws: pd.DataFrame
    closest: pd.DataFrame
    diagnostics: dict[str, Any]
    model: Model
    target: Target | Spec
    checklist: Checklist
    space: Space
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def found(self) -> bool:
        return len(self.designs) > 0

    @property
    def spec(self) -> Spec:
        return self.checklist.spec

    @cached_property
    def prediction(self) -> Any:
        """The designs' predicted responses; under conditions, a row for each of `spec.runs`."""
        return self.model.predict(self.spec.runs(self.designs))

    @cached_property
    def outside(self) -> Float[np.ndarray, " n"]:
        """How far each design lies beyond the runs, in its worst parameter's range; 0 within."""
        distances = metrics.distance_outside(self.spec.runs(self.designs), self.model)
        return distances.reshape(-1, len(self.spec.combinations)).max(1)

    @cached_property
    def sensitivity(self) -> pd.DataFrame:
        """Which parameters and which scatter matter most, with a row for each parameter.

        `loss_if_moved` is the probability that a design loses if the parameter is off by a
        twentieth of its range, by a step, or by a label. `gain_if_exact` is the yield that it gains
        if that parameter has no scatter.
        """
        return sensitivity(self.model, self.checklist, self.space, self.designs)

    def to_pandas(self) -> pd.DataFrame:
        """The designs and their `probability`, then the objectives, and the requirements if there
        are several. Last comes `outside_data`, if the search went beyond it."""
        table = with_columns(self.designs, {"probability": self.probability})
        table = with_columns(
            table, {n: v for n, v in self.objectives.items() if n not in self.designs}
        )
        if self.spec.lone_band is None:
            table = with_columns(table, dict(self.requirements.items()))
        if self.settings.get("extrapolate") or self.outside.any():
            table = with_columns(table, {"outside_data": self.outside})
        return table

    def to_arviz(self) -> Any:
        """The draws by chain, with labels as their indices and `_` for `/` in names.

        It needs the `arviz` extra.
        """
        if not len(self.draws):
            raise InputError(
                "There are no draws: the sampler found nothing, or this is a closed loop."
            )
        import arviz

        chains = self.space.vectors(self.draws).T.reshape(
            len(self.space.names), self.diagnostics["chains"], -1
        )
        variables: dict[str, np.ndarray] = {}
        for name, values in zip(self.space.names, chains, strict=True):
            # To ArviZ a slash is a path, and two names are its own dimensions.
            taken = {*self.space.names} - {name} | {"chain", "draw", *variables}
            name = name.replace("/", "_")
            while name in taken:
                name += "_"
            variables[name] = values
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(posterior=variables)
        return arviz.from_dict({"posterior": variables})

    def plot(self) -> Any:
        """What was asked of each response, with the predictions, as a matplotlib figure."""
        from guidejax.report.responses import curves_figure

        return curves_figure(self)

    def save(self, folder: FilePath, *, overwrite: bool = False) -> None:
        """Write `designs.csv`, `curves.csv`, `run.json` and `report.html`."""
        from guidejax.report.design import save_result

        save_result(self, folder, overwrite=overwrite)

    def __repr__(self) -> str:
        return f"Result({self.message})"
