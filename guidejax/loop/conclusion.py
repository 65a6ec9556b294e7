"""From a loop's runs to its result: the confirmed designs, their order, and the history."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from guidejax.errors import InputError
from guidejax.inverse.optimisation import undominated
from guidejax.inverse.posterior import Assessment
from guidejax.inverse.question import Question
from guidejax.loop import messages
from guidejax.loop.job import Job
from guidejax.loop.planner import Planner
from guidejax.loop.result import Refinement
from guidejax.loop.runs import Run, response_values
from guidejax.loop.setups import as_filed
from guidejax.loop.verdicts import Verdicts, confirming_runs
from guidejax.model.model import Model
from guidejax.model.response import REPORTED_POINTS
from guidejax.problem.checklist import Checklist
from guidejax.problem.columns import with_columns
from guidejax.problem.dataset import Dataset


class Confirmed(NamedTuple):
    """The designs in the space that passed at every condition.

    Attributes:
        rows: Their runs.
        assessment: The designs, with the final model's probabilities.
        objectives: As simulated, at the worst of the conditions.
        returned: Those that the user gets, the best first.
        outside: How many more passed, in a wider space that the journal once had.
    """

    rows: Int[np.ndarray, "n conditions"]
    assessment: Assessment
    objectives: Float[np.ndarray, "n objectives"]
    returned: Int[np.ndarray, " m"]
    outside: int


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
    question = Question.of(planner.training.model, job.spec, job.space, REPORTED_POINTS)
    checklist, space = question.checklist, question.space

    vectors, values = campaign.vectors(runs), response_values(runs, question.model.layout)
    outliers = _set_aside(job, vectors, data, question.model)
    values[outliers] = np.nan  # A solver's -9999 would meet any upper limit.
    verdicts = Verdicts.of(checklist, vectors, values)
    confirmed = _confirm(job, question, vectors, verdicts)
    found = confirmed.assessment.take(confirmed.returned)
    objectives = pd.DataFrame(
        confirmed.objectives[confirmed.returned],
        columns=[objective.name for objective in checklist.objectives],
    )

    counts = {
        "runs": len(runs),
        "rounds": len({run.request.round for run in runs}),
        "confirmed": len(confirmed.rows),
        "failed": sum(run.failed for run in runs),
        "replayed": sum(run.request.number in replayed for run in runs),
    }
    sentences = messages.summary(campaign, counts, settings.get("budget", 0), confirmed.outside)
    sentences += messages.set_aside([runs[row] for row in np.flatnonzero(outliers)])
    if len(confirmed.rows):
        probability = confirmed.assessment.probability
        best = confirmed.returned[0] if len(confirmed.returned) else probability.argmax()
        closest = confirmed.assessment.vectors[[best]]
        sentences += messages.ranking(job, probability, found.probability, objectives)
    else:
        closest, shortfall = _nearest_run(job, checklist, data)
        sentences += shortfall

    return Refinement(
        message=" ".join(sentences),
        designs=space.frame(found.vectors),
        probability=found.probability,
        requirements=pd.DataFrame(found.requirements, columns=checklist.names),
        objectives=objectives,
        draws=space.frame(closest[:0]),
        closest=space.frame(closest),
        diagnostics=counts,
        model=question.model,
        target=job.target,
        checklist=checklist,
        space=space,
        settings=settings
        | {"extrapolate": job.extrapolate, "min_probability": job.least_returned, "seed": job.seed},
        curves=checklist.layout.present(values[confirmed.rows[confirmed.returned].ravel()]),
        data=data,
        history=_history(job.space.frame(vectors), runs, outliers, checklist, verdicts),
    )


def _set_aside(
    job: Job, vectors: Float[np.ndarray, "n d"], data: Dataset, model: Model
) -> Bool[np.ndarray, " n"]:
    """The runs that gave responses, and that the fit counted as failed for lying far out."""
    if model.runs is None:
        return np.zeros(len(vectors), bool)
    by_model, by_simulator = (
        set(map(as_filed, job.space.vectors(each.failed))) for each in (model.runs, data)
    )
    outliers = by_model - by_simulator
    return np.array([as_filed(vector) in outliers for vector in vectors], bool)


def _confirm(
    job: Job, question: Question, vectors: Float[np.ndarray, "n d"], verdicts: Verdicts
) -> Confirmed:
    rows = confirming_runs(job, vectors, verdicts.met)
    designs = job.split(vectors[rows[:, 0]])[0]
    inside = question.space.contains(question.space.frame(designs))
    rows, assessment = rows[inside], question.posterior.assess(designs[inside])
    signs = np.array([objective.sign for objective in question.checklist.objectives])
    costs = (signs * verdicts.objectives[rows]).max(1)
    returned = _best_first(job, assessment, costs)
    return Confirmed(rows, assessment, signs * costs, returned, int((~inside).sum()))


def _best_first(
    job: Job, confirmed: Assessment, costs: Float[np.ndarray, "n objectives"]
) -> Int[np.ndarray, " m"]:
    """The designs to return: by the first objective, or else the likeliest first."""
    kept = np.flatnonzero(confirmed.probability >= job.least_returned)
    if costs.shape[1] > 1:
        kept = kept[undominated(costs[kept])]
    return kept[np.lexsort([-confirmed.probability[kept], *costs[kept].T[::-1]])]


def _history(
    designs: pd.DataFrame,
    runs: list[Run],
    outliers: Bool[np.ndarray, " n"],
    checklist: Checklist,
    verdicts: Verdicts,
) -> pd.DataFrame:
    """The table that `Refinement` describes. The report relies on the order of its columns."""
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
        "failure": [
            messages.FAR_OUT if is_outlier else run.outcome.failure
            for run, is_outlier in zip(runs, outliers, strict=True)
        ],
    }
    if checklist.spec.lone_band is not None:
        del verdict["missed"]
    return with_columns(with_columns(with_columns(designs, numbers), objectives), verdict)


def _nearest_run(
    job: Job, checklist: Checklist, data: Dataset
) -> tuple[Float[np.ndarray, "1 designed"], list[str]]:
    """The design that came nearest at its worst condition, in the space if any is, and its miss."""
    vectors = job.space.vectors(data.designs)
    verdicts = Verdicts.of(checklist, vectors, data.values)
    designs, combination = job.split(vectors)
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
