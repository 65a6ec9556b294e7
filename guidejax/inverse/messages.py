"""What a search found, in words."""

import numpy as np
from jaxtyping import Float

from guidejax.inverse.posterior import Assessment
from guidejax.inverse.question import Question
from guidejax.problem.checklist import Derived
from guidejax.problem.roles import few_values, few_values_notes

LONG_SHOT = 0.5
OFTEN_FAILS = 0.9  # A chance of ending well under which failed runs are worth a word.
NO_LIMIT = 0.995  # A requirement this probable limits nothing.


def percent(probability: float) -> str:
    """A probability in words, which never claim certainty either way."""
    if probability > 0.9995:
        return "over 99.9%"
    return (
        "under 0.01%"
        if probability < 1e-4
        else f"{100 * probability:.{3 if probability > 0.1 else 2}g}%"
    )


def success(
    question: Question,
    found: Assessment,
    objectives: Float[np.ndarray, "m objectives"],
    n: int,
    complaints: list[str],
) -> str:
    """What the designs are, what limits them, and anything that should make the reader wary."""
    count, mean = len(found.probability), found.probability.mean()
    odds = _span(percent(found.probability.min()), percent(found.probability.max()))
    kind = "an expected yield of" if question.spec.scatter else "probability"
    sentences = [f"Found {count} design{'s' * (count > 1)}, with {kind} {odds}."]
    for objective, values in zip(question.checklist.objectives, objectives.T, strict=True):
        span = _span(f"{values.min():.4g}", f"{values.max():.4g}")
        sentences.append(f"{objective.name} is {span}.")
    if count < n:
        cause = "is on the trade-off" if objectives.shape[1] > 1 else "reaches min_probability"
        sentences.append(f"That is fewer than the {n} asked for: no other {cause}.")
    if found.requirements.shape[1] > 1 and (alone := found.requirements.mean(0)).min() < NO_LIMIT:
        name = question.checklist.names[alone.argmin()]
        sentences.append(f"They are limited most by {name!r}, at {percent(alone.min())} by itself.")
    if mean < LONG_SHOT:
        sentences.append(
            f"These are long shots: expect about {count * mean:.2g} of them to work. "
            "A wider tolerance, or more runs near them, would raise the odds."
        )
    if complaints:
        sentences.append(
            f"The sampling was poor ({'; '.join(complaints)}), so good regions may be missing or "
            "over-weighted. Each design's probability still holds. Try sampler=SMC(particles=8192)."
        )
    sentences += failed_runs(question, found.vectors) + _unseen_values(question, found.vectors)
    return " ".join(sentences + _unchecked(question) + unusable(question))


def failed_runs(question: Question, vectors: Float[np.ndarray, "n d"]) -> list[str]:
    """A sentence if runs of such designs often fail, and otherwise none."""
    model, needs = question.model, question.checklist.needs
    offsets = model.offsets(question.spec.runs(question.space.frame(vectors)))
    chances = [
        each.survival(offsets).mean() for each in model.responses if each.response.name in needs
    ]
    if (chance := min(chances, default=1)) >= OFTEN_FAILS:
        return []
    return [
        f"Going by the runs that failed, such a run gives a curve only {percent(chance)} of the "
        "time, which the probabilities include."
    ]


def unusable(question: Question) -> list[str]:
    """The verdicts on the responses that are asked about, and that the model cannot foresee."""
    model, needed = question.model, question.checklist.needed
    return [
        f"{name}: " * model.named + each.validation.verdict
        for each, (name, part) in zip(model.responses, model.layout.slices.items(), strict=True)
        if each.validation and not each.validation.usable and needed[part].any()
    ]


def _span(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"


def _unseen_values(question: Question, vectors: Float[np.ndarray, "n d"]) -> list[str]:
    model, designs = question.model, question.space.frame(vectors)
    seen = {} if model.runs is None else few_values(model.space, model.runs.designs)
    return few_values_notes(
        {
            name: values
            for name, values in seen.items()
            if name in designs and designs[name].nunique() > 1
            if not designs[name].isin(values).all()
        }
    )


def _unchecked(question: Question) -> list[str]:
    derived = any(isinstance(entry, Derived) for entry in question.checklist.requirements)
    if not derived or question.model.runs is None or question.model.evidence is not None:
        return []
    return [
        "This model's file is from an earlier release, so the probabilities of derived quantities "
        "could not be checked against its runs. Fit it again for that."
    ]
