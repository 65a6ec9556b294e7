"""The answer to a design problem."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.inverse import metrics
from guidejax.model.model import Model, Prediction
from guidejax.problem.columns import with_columns
from guidejax.problem.space import Space
from guidejax.problem.target import Target
from guidejax.storage.files import FilePath


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """What `design` returns.

    Attributes:
        message: What was found, or why nothing was and what would help.
        designs: In the user's units and labels, the likeliest first. Empty if none was found.
        probability: That each design meets the target.
        draws: All the equally weighted posterior draws, chain after chain.
        closest: One row: the likeliest design or, if none was found, the nearest miss.
        diagnostics: Among others `r_hat`, `ess` and `divergences`, if there was sampling.
        space: Where the search ran.
        settings: The arguments of the call.
    """

    message: str
    designs: pd.DataFrame
    probability: Float[np.ndarray, " n"]
    draws: pd.DataFrame
    closest: pd.DataFrame
    diagnostics: dict[str, Any]
    model: Model
    target: Target
    space: Space
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def found(self) -> bool:
        return len(self.designs) > 0

    @cached_property
    def prediction(self) -> Prediction:
        """The designs' predicted curves."""
        return self.model.predict(self.designs)

    @cached_property
    def outside(self) -> Float[np.ndarray, " n"]:
        """How far each design lies beyond the runs, in its worst parameter's range; 0 within."""
        return metrics.distance_outside(self.designs, self.model)

    def to_pandas(self) -> pd.DataFrame:
        """The designs, then `probability`, then `outside_data` if the search went beyond it."""
        extra = {"probability": self.probability}
        if self.settings.get("extrapolate") or self.outside.any():
            extra["outside_data"] = self.outside
        return with_columns(self.designs, extra)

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
        """The band with the designs' predicted curves, as a matplotlib figure."""
        from guidejax.report.plots import curves_figure

        return curves_figure(self)

    def save(self, folder: FilePath, *, overwrite: bool = False) -> None:
        """Write `designs.csv`, `curves.csv`, `run.json` and `report.html`."""
        from guidejax.report.design import save_result

        save_result(self, folder, overwrite=overwrite)

    def __repr__(self) -> str:
        return f"Result({self.message})"
