"""What a closed loop found."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from guidejax.errors import InputError
from guidejax.inverse.optimisation import undominated
from guidejax.inverse.posterior import Assessment
from guidejax.inverse.question import Question
from guidejax.inverse.result import Result
from guidejax.loop import messages
from guidejax.loop.campaign import Run
from guidejax.loop.job import Job
from guidejax.loop.planner import Planner
from guidejax.loop.verdicts import Verdicts, confirming_runs
from guidejax.model.response import POINTS
from guidejax.problem.checklist import Checklist
from guidejax.problem.columns import with_columns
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
        history: A row for each new run: its design and conditions, its number `run`, its `round`,
            and its objectives; for a spec, the requirement that it `missed` the most; the
            probability `claimed` for its design before it was made; its `miss` of that
            requirement or of the band (0 if it met them all); and any `failure`.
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


def conclude(
    planner: Planner, settings: dict[str, int] | None = None, replayed: Collection[int] = ()
) -> Refinement:
    """Fit a model to all the runs, and gather the designs that they confirmed.

    Args:
        settings: The budget and the batch, if the loop had them.
        replayed: The numbers of the runs that were read from the journal, and not made now.
    """
    campaign, job, settings = planner.campaign, planner.job, settings or {}
    planner.refit()
    runs = sorted(campaign.runs, key=lambda run: run.request.number)
    if planner.training is None or (data := campaign.dataset(runs)) is None:
        raise InputError(messages.too_few_runs(runs))
    question = Question.of(planner.training.model, job.spec, job.space, POINTS)
    checklist, space = question.checklist, question.space
    vectors, values = campaign.vectors(runs), campaign.values(runs, question.model.layout)
    verdicts = Verdicts.of(checklist, vectors, values)
    rows = confirming_runs(job, vectors, verdicts.met)
    designs = job.split(vectors[rows[:, 0]])[0]
    inside = space.contains(space.frame(designs))  # A journal may hold runs from a wider space.
    rows, confirmed = rows[inside], question.posterior.assess(designs[inside])
    signs = np.array([objective.sign for objective in checklist.objectives])
    costs = (signs * verdicts.objectives[rows]).max(1)
    kept = _best_first(job, confirmed, costs)
    found = confirmed.take(kept)
    objectives = pd.DataFrame(signs * costs[kept], columns=[o.name for o in checklist.objectives])
    counts = {
        "runs": len(runs),
        "rounds": len({run.request.round for run in runs}),
        "confirmed": len(rows),
        "failed": sum(run.failed for run in runs),
        "replayed": sum(run.request.number in replayed for run in runs),
    }
    sentences = messages.summary(campaign, counts, settings.get("budget", 0), (~inside).sum())
    if len(rows):
        closest = found if len(kept) else confirmed.take(np.argsort(-confirmed.probability))
        nearest = closest.vectors[:1]
        sentences += messages.ranking(job, confirmed.probability, found.probability, objectives)
    else:
        nearest, shortfall = _nearest_run(job, checklist, data)
        sentences += shortfall
    return Refinement(
        message=" ".join(sentences),
        designs=space.frame(found.vectors),
        probability=found.probability,
        requirements=pd.DataFrame(found.requirements, columns=checklist.names),
        objectives=objectives,
        draws=space.frame(nearest[:0]),
        closest=space.frame(nearest),
        diagnostics=counts,
        model=question.model,
        target=job.target,
        checklist=checklist,
        space=space,
        settings=settings
        | {"extrapolate": job.extrapolate, "min_probability": job.least_returned, "seed": job.seed},
        curves=checklist.layout.present(values[rows[kept].ravel()]),
        data=data,
        history=_history(job.space.frame(vectors), runs, checklist, verdicts),
    )


def _best_first(
    job: Job, confirmed: Assessment, costs: Float[np.ndarray, "n objectives"]
) -> Int[np.ndarray, " m"]:
    """The designs to return: by the first objective, or else the likeliest first."""
    kept = np.flatnonzero(confirmed.probability >= job.least_returned)
    if costs.shape[1] > 1:
        kept = kept[undominated(costs[kept])]
    return kept[np.lexsort([-confirmed.probability[kept], *costs[kept].T[::-1]])]


def _history(
    designs: pd.DataFrame, runs: list[Run], checklist: Checklist, verdicts: Verdicts
) -> pd.DataFrame:
    numbers = {
        "run": [run.request.number for run in runs],
        "round": [run.request.round for run in runs],
    }
    names, miss = [objective.name for objective in checklist.objectives], verdicts.miss
    objectives = dict(zip(names, verdicts.objectives.T, strict=True))
    verdict = {
        "missed": np.where(miss > 0, np.array([*checklist.names, ""])[verdicts.worst], ""),
        "claimed": np.array([run.request.claimed for run in runs], float),
        "miss": miss,
        "failure": [run.outcome.failure for run in runs],
    }
    if checklist.spec.lone_band is not None:
        del verdict["missed"]
    return with_columns(with_columns(with_columns(designs, numbers), objectives), verdict)


def _nearest_run(
    job: Job, checklist: Checklist, data: Dataset
) -> tuple[Float[np.ndarray, "1 designed"], list[str]]:
    """The design that came nearest at its worst condition, in the space if any is, and its miss."""
    vectors = job.space.vectors(data.designs)
    verdicts, (designs, combination) = (
        Verdicts.of(checklist, vectors, data.values),
        job.split(vectors),
    )
    nearness = pd.Series(verdicts.relative_margins.min(1))
    by_design = nearness.groupby(np.unique(designs, axis=0, return_inverse=True)[1])
    rows = by_design.idxmin().to_numpy()
    outside = ~job.design_space.contains(data.designs) | (combination < 0)
    row = rows[np.lexsort([-nearness[rows], outside[rows]])[0]]
    if not (miss := verdicts.miss[row]) > 0:
        return designs[[row]], []
    return designs[[row]], [
        messages.shortfall(checklist, verdicts.worst[row], miss, data.values[row])
    ]
