"""What a loop says of its runs and its designs, in sentences."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.inverse.messages import percent
from guidejax.loop.campaign import Campaign
from guidejax.loop.job import Job
from guidejax.loop.proposal import Batch
from guidejax.loop.runs import Run
from guidejax.loop.verdicts import Verdicts, confirming_runs
from guidejax.model.learnable import LEAST_DESIGNS
from guidejax.problem.checklist import Banded, Checklist

FAR_OUT = "Its result lies far outside those of all other runs."
NAMED_RUNS = 5


def outlook(job: Job, batch: Batch, n: int) -> str:
    """What to expect of proposed designs."""
    count, expected = len(batch.vectors), batch.probability.sum()
    if not count:
        return "No design was found that has not been run."
    conditions = f", each at {job.runs_a_design} conditions" if job.runs_a_design > 1 else ""
    sentences = [f"Proposed {_counted(count, 'design')}{conditions}."]
    if count < n:
        sentences.append(f"That is fewer than the {n} asked for: no other untried one was found.")
    if np.isnan(expected):
        sentences.append(
            f"They are spread over the whole space, since a model needs {LEAST_DESIGNS} runs."
        )
    elif batch.slack:
        wider = f"a band {1 + batch.slack:.3g} times as wide"
        sentences.append(
            "The runs so far do not show how to meet the target: the best of these has a chance of "
            f"{percent(batch.probability.max())}. They are a step toward it, aimed at "
            f"{wider if job.spec.lone_band else 'looser limits'}."
        )
    else:
        share = f"about {expected:.0f}" if expected >= 1 else "at most one"
        sentences.append(f"Expect {share} of them to meet the target.")
        if job.spec.has_objectives:
            sentences.append("Some are risky on purpose, to learn how far the objective can go.")
    return " ".join(sentences)


def summary(campaign: Campaign, counts: dict[str, int], budget: int, outside: int) -> list[str]:
    """How the runs went. `outside` designs met the spec, but not within the present space."""
    job, runs, replayed = campaign.job, counts["runs"], counts["replayed"]
    confirmed = _counted(counts["confirmed"], "design")
    sentences = [f"The simulator confirmed {confirmed} in {_counted(runs, 'run')}."]
    if replayed:
        sentences.append(
            f"Of those runs, {replayed} {'was' if replayed == 1 else 'were'} read from the "
            f"journal and {runs - replayed or 'none'} made now."
        )
    if runs + job.runs_a_design <= budget:
        sentences.append("It stopped short of the budget, since it found no untried design.")
    if counts["failed"]:
        sentences.append(f"{counts['failed']} of the runs failed.{_last_failure(campaign.runs)}")
    if partial := [run for run in campaign.runs if run.outcome.failure and not run.failed]:
        reason = partial[-1].outcome.failure.rstrip(".")
        sentences.append(f"{len(partial)} gave only some responses. Of the last: {reason}.")
    if campaign.pending:
        sentences.append(f"Still pending: {_counted(len(campaign.pending), 'run')}.")
    if outside:
        sentences.append(f"{outside} met the target outside the present bounds or constraints.")
    if job.start is not None and (job.spec.require or job.spec.bands):
        vectors = job.space.vectors(job.start.designs)
        met = Verdicts.of(job.checklist(job.start.layout), vectors, job.start.values).met
        if given := len(confirming_runs(job, vectors, met)):
            sentences.append(
                f"The starting runs already had {_counted(given, 'design')} that met the target, "
                "not counted here."
            )
    return sentences


def set_aside(runs: list[Run]) -> list[str]:
    """Which runs do not count, since the fit took them for outliers."""
    if not runs:
        return []
    numbers = ", ".join(str(run.request.number) for run in runs[:NAMED_RUNS])
    more = f" and {len(runs) - NAMED_RUNS} more" if len(runs) > NAMED_RUNS else ""
    return [f"Set aside for a result far outside all the others: run {numbers}{more}."]


def ranking(
    job: Job,
    confirmed: Float[np.ndarray, " n"],
    returned: Float[np.ndarray, " m"],
    objectives: pd.DataFrame,
) -> list[str]:
    """Which confirmed designs are returned, and how good the first is, from their probabilities."""
    kind = "an expected yield" if job.spec.scatter else "a chance of passing a rerun"
    least, sentences = f"{kind} of {job.least_returned:.0%}", []
    if not len(returned):
        return [
            f"None has {least}: the best has {percent(confirmed.max())}. A larger budget or a "
            "lower --min-probability (min_probability= in Python) may give some."
        ]
    if job.least_returned:
        sentences.append(
            f"{(confirmed >= job.least_returned).sum()} of those have {least} or more."
        )
    if objectives.shape[1] > 1:
        spans = [
            f"{name} from {own.min():.4g} to {own.max():.4g}" for name, own in objectives.items()
        ]
        sentences.append(
            f"Returned are the {len(returned)} that no other beats in every objective, with "
            f"{' and '.join(spans)}."
        )
    elif objectives.shape[1]:
        best = f"{objectives.columns[0]} = {objectives.iloc[0, 0]:.4g}"
        sentences.append(f"The best has {best}, and {kind} of {percent(returned[0])}.")
    elif job.spec.scatter:
        sentences.append(f"The best has {kind} of {percent(returned[0])}.")
    return sentences


def shortfall(
    checklist: Checklist, requirement: int, miss: float, values: Float[np.ndarray, " size"]
) -> str:
    """What the closest run lacks, given its values and the requirement that it misses most."""
    entry, advice = checklist.requirements[requirement], "wider bounds or a larger budget"
    if not isinstance(entry, Banded):
        return f"The closest run misses {entry.name} by {miss:.3g}; {advice} may get nearer."
    layout = checklist.layout
    point = entry.limits.miss(values[layout.slices[entry.response]]).argmax()
    x = entry.limits.between.extend(layout[entry.response].places)[point]
    band = f"the band of {entry.name}" if layout.named else "the band"
    return (
        f"The closest run misses {band} by {miss:.3g}, at "
        f"x = {x:.4g}. A tolerance wider by that much would cover it, and {advice} may get nearer."
    )


def too_few_runs(runs: list[Run]) -> str:
    """Why there is no result."""
    whole = sum(not run.outcome.failure for run in runs)
    return (
        f"A model needs each response from {LEAST_DESIGNS} distinct designs, and {whole} of the "
        f"{len(runs)} runs gave them all. Go on with further runs.{_last_failure(runs)}"
    )


def _last_failure(runs: list[Run]) -> str:
    reasons = [run.outcome.failure.rstrip(".") for run in runs if run.failed]
    return f" The last failure was: {reasons[-1]}." if reasons else ""


def _counted(count: int, thing: str) -> str:
    return f"{count or 'no'} {thing}{'' if count == 1 else 's'}"
