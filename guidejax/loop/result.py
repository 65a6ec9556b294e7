"""What a closed loop found."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.inverse.result import Result
from guidejax.loop.campaign import Campaign
from guidejax.model.model import Model
from guidejax.problem.band import Limits
from guidejax.problem.columns import with_columns
from guidejax.problem.dataset import Dataset
from guidejax.problem.space import Space
from guidejax.problem.target import Target
from guidejax.storage.files import FilePath


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Refinement(Result):
    """A `Result` whose designs all met the target in the simulator. It has no `draws`.

    Their `probability` is the final model's, which matters if a rerun could give another curve.

    Attributes:
        curves: The designs' simulated curves.
        data: The starting runs, then the new ones.
        history: A row for each new run: its design, its `round`, the probability `claimed` before
            it, its largest `miss` of the band (0 if confirmed), and any `failure`.
    """

    curves: Float[np.ndarray, "n k"]
    data: Dataset
    history: pd.DataFrame

    def plot(self) -> Any:
        """The band with the designs' predicted and simulated curves, as a matplotlib figure."""
        from guidejax.report.plots import curves_figure

        return curves_figure(self, self.curves)

    def plot_progress(self) -> Any:
        """Each run's miss and the count of confirmed designs, as a matplotlib figure."""
        from guidejax.report.loop import progress_figure

        return progress_figure(self)

    def save(self, folder: FilePath, *, overwrite: bool = False) -> None:
        """Write a design's files, and `simulated.csv`, `runs.csv` and `history.csv`."""
        from guidejax.report.loop import save_refinement

        save_refinement(self, folder, overwrite=overwrite)


def conclude(
    campaign: Campaign, model: Model, target: Target, space: Space, settings: dict[str, Any]
) -> Refinement:
    runs, vectors, curves, data = campaign.runs, campaign.vectors, campaign.curves, campaign.data
    limits, designs = target.limits(data.grid), space.frame(vectors)
    miss = limits.miss(curves).max(1)
    # A journal may hold runs from a wider space, and a rerun confirms no further design.
    inside = space.contains(designs)
    confirmed = np.flatnonzero((miss == 0) & inside)
    confirmed = confirmed[np.unique(vectors[confirmed], axis=0, return_index=True)[1]]
    probability = model.probability(model.limits(target), vectors[confirmed] - model.space.origin)
    order = np.argsort(-probability, kind="stable")
    confirmed, probability = confirmed[order], probability[order]
    columns = {
        "round": [run.round for run in runs],
        "claimed": np.array([run.claimed for run in runs], float),
        "miss": miss,
        "failure": [run.outcome.failure for run in runs],
    }
    counts = {
        "runs": len(runs),
        "rounds": campaign.last_round,
        "confirmed": len(confirmed),
        "failed": int(np.isnan(miss).sum()),
        "replayed": campaign.replayed,
    }
    found = space.frame(vectors[confirmed])
    nearest, shortfall = _nearest_run(data, limits, space)
    message = _summary(campaign, target, counts, settings["budget"]) + shortfall * (not len(found))
    if elsewhere := ((miss == 0) & ~inside).sum():
        message += f" {elsewhere} run(s) met the target outside the present bounds or constraints."
    return Refinement(
        message,
        found,
        probability,
        found[:0],
        found[:1] if len(found) else nearest,
        counts,
        model,
        target,
        space,
        settings,
        curves=curves[confirmed],
        data=data,
        history=with_columns(designs, columns),
    )


def _summary(campaign: Campaign, target: Target, counts: dict[str, int], budget: int) -> str:
    runs, _, confirmed, failed, replayed = counts.values()
    sentences = [
        f"The simulator confirmed {confirmed or 'no'} design{'s' * (confirmed != 1)} "
        f"in {runs} run{'s' * (runs != 1)}."
    ]
    if replayed:
        sentences.append(
            f"Of those runs, {replayed} {'was' if replayed == 1 else 'were'} replayed from the "
            f"journal and {runs - replayed or 'none'} made now."
        )
    if runs < budget:
        sentences.append("No other design was found that has not been run.")
    if failed:
        reason = next(r.outcome.failure for r in reversed(campaign.runs) if r.failed)
        sentences.append(f"{failed} of the runs failed, the last with: {reason.rstrip('.')}.")
    if given := target.contains(campaign.start.responses, campaign.start.grid).sum():
        sentences.append(f"The runs that it was given already held {given} within the band.")
    return " ".join(sentences)


def _nearest_run(data: Dataset, limits: Limits, space: Space) -> tuple[pd.DataFrame, str]:
    """The design whose curve came nearest, in the space if any is, and what it lacks."""
    misses = limits.miss(data.responses)
    row = np.lexsort([misses.max(1), ~space.contains(data.designs)])[0]
    nearest, point = data[row].designs, misses[row].argmax()
    if not misses[row, point]:
        return nearest, ""
    x = limits.between.extend(data.grid)[point]
    return nearest, (
        f" The closest run misses the band by {misses[row, point]:.3g}, at x = "
        f"{x:.4g}. A tolerance wider by that much would let it through, and wider "
        "bounds or a larger budget may get nearer."
    )
