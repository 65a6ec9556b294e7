"""What a closed loop found."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.inverse.result import Result
from guidejax.problem.dataset import Dataset
from guidejax.storage.files import FilePath


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Refinement(Result):
    """A `Result` whose designs all met the spec in the simulator, at every condition.

    Their `objectives` are the simulated ones. Their `probability` is the final model's: the yield
    under scatter, and otherwise the chance that a rerun would pass too. There are no `draws`.

    Attributes:
        curves: The designs' simulated curves, or each named response, by row of `spec.runs`.
        data: The starting runs, then the new ones.
        history: A row for each new run. After its design and conditions come its number `run`, its
            `round` and its objectives; for a spec, the requirement that it `missed` the most;
            `claimed`, the chance that the model gave its design before the run; its `miss` of that
            requirement or of the band, which is 0 if it passed; and any `failure`.
    """

    curves: Any
    data: Dataset
    history: pd.DataFrame

    @property
    def values(self) -> Float[np.ndarray, "runs size"]:
        """The simulated responses side by side."""
        return np.column_stack([*self.curves.values()]) if self.model.named else self.curves

    def plot(self) -> Any:
        """What was asked, with the predicted and simulated responses, as a matplotlib figure."""
        from guidejax.report.responses import curves_figure

        return curves_figure(self, self.values)

    def plot_progress(self) -> Any:
        """What each run missed, how many passed, and the objectives, as a matplotlib figure."""
        from guidejax.report.loop import progress_figure

        return progress_figure(self)

    def save(self, folder: FilePath, *, overwrite: bool = False) -> None:
        """Write what `guidejax refine` does: the designs, the runs, the model and the report."""
        from guidejax.report.loop import save_refinement

        save_refinement(self, folder, overwrite=overwrite)
