"""What a closed loop found."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.inverse.question import Question
from guidejax.inverse.result import Result
from guidejax.loop.campaign import Campaign, Run
from guidejax.loop.planner import Planner
from guidejax.model.preparation import LEAST_DESIGNS
from guidejax.model.response import POINTS
from guidejax.problem.band import Limits
from guidejax.problem.columns import with_columns
from guidejax.problem.dataset import Dataset
from guidejax.problem.space import Space
from guidejax.storage.files import FilePath


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Refinement(Result):
    """A `Result` whose designs all met the target in the simulator. It has no `draws`.

    Their `probability` is the final model's, which matters if a rerun could give another curve.

    Attributes:
        curves: The designs' simulated curves.
        data: The starting runs, then the new ones.
        history: A row for each new run: its design, its number `run`, its `round`, the
            probability `claimed` for it before it was made, its largest `miss` of the band (0 if
            confirmed), and any `failure`.
    """

    curves: Float[np.ndarray, "n k"]
    data: Dataset
    history: pd.DataFrame

    def plot(self) -> Any:
        """The band with the designs' predicted and simulated curves, as a matplotlib figure."""
        from guidejax.report.responses import responses_figure

        return responses_figure(self, self.curves)

    def plot_progress(self) -> Any:
        """Each run's miss and the count of confirmed designs, as a matplotlib figure."""
        from guidejax.report.loop import progress_figure

        return progress_figure(self)

    def save(self, folder: FilePath, *, overwrite: bool = False) -> None:
        """Write what `guidejax refine` does: the designs, the runs, the model and the report."""
        from guidejax.report.loop import save_refinement

        save_refinement(self, folder, overwrite=overwrite)


def conclude(
    planner: Planner, settings: dict[str, int] | None = None, replayed: Collection[int] = ()
) -> Refinement:
    """Fit a model to all the runs, and gather the designs that they confirmed.

    Args:
        settings: The budget and the batch, if the loop had them.
        replayed: The numbers of the runs that were read from the journal, and not made now.
    """
    campaign, job, target, space = (
        planner.campaign,
        planner.job,
        planner.job.target,
        planner.job.space,
    )
    planner.refit()
    runs = sorted(campaign.runs, key=lambda run: run.request.number)
    if planner.training is None or (data := campaign.dataset(runs)) is None:
        worked = sum(not run.failed for run in runs)
        raise InputError(
            f"A model needs {LEAST_DESIGNS} distinct designs that gave a response, and {worked} of "
            f"the {len(runs)} runs gave one. Go on with further runs.{_last_failure(runs)}"
        )
    settings = (settings or {}) | {"extrapolate": job.extrapolate, "seed": job.seed}
    model, vectors, curves = planner.training.model, campaign.vectors(runs), campaign.values(runs)
    limits, designs = target.limits(data.grid), space.frame(vectors)
    miss = limits.miss(curves).max(1)
    # A journal may hold runs from a wider space, and a rerun confirms no further design.
    inside = space.contains(designs)
    confirmed = np.flatnonzero((miss == 0) & inside)
    confirmed = confirmed[np.unique(vectors[confirmed], axis=0, return_index=True)[1]]
    question = Question.of(model, target, space, POINTS)
    _, probability, requirements = question.posterior.assess(vectors[confirmed])
    order = np.argsort(-probability, kind="stable")
    confirmed, probability = confirmed[order], probability[order]
    columns = {
        "run": [run.request.number for run in runs],
        "round": [run.request.round for run in runs],
        "claimed": np.array([run.request.claimed for run in runs], float),
        "miss": miss,
        "failure": [run.outcome.failure for run in runs],
    }
    counts = {
        "runs": len(runs),
        "rounds": len({run.request.round for run in runs}),
        "confirmed": len(confirmed),
        "failed": int(np.isnan(miss).sum()),
        "replayed": sum(run.request.number in replayed for run in runs),
    }
    found = space.frame(vectors[confirmed])
    nearest, shortfall = _nearest_run(data, limits, space)
    message = _summary(campaign, counts, settings.get("budget", 0)) + shortfall * (not len(found))
    if elsewhere := ((miss == 0) & ~inside).sum():
        message += f" {elsewhere} run(s) met the target outside the present bounds or constraints."
    return Refinement(
        message=message,
        designs=found,
        probability=probability,
        requirements=pd.DataFrame(requirements[order], columns=question.checklist.names),
        objectives=pd.DataFrame(index=found.index),
        draws=found[:0],
        closest=found[:1] if len(found) else nearest,
        diagnostics=counts,
        model=model,
        target=target,
        checklist=question.checklist,
        space=space,
        settings=settings,
        curves=curves[confirmed],
        data=data,
        history=with_columns(designs, columns),
    )


def _summary(campaign: Campaign, counts: dict[str, int], budget: int) -> str:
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
        sentences.append(f"{failed} of the runs failed.{_last_failure(campaign.runs)}")
    if campaign.pending:
        sentences.append(f"Still pending: {len(campaign.pending)}.")
    start, target = campaign.job.start, campaign.job.target
    if start is not None and (given := target.contains(start.responses, start.grid).sum()):
        sentences.append(f"The runs that it was given already held {given} within the band.")
    return " ".join(sentences)


def _last_failure(runs: list[Run]) -> str:
    reasons = [run.outcome.failure.rstrip(".") for run in runs if run.failed]
    return f" The last failure was: {reasons[-1]}." if reasons else ""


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
