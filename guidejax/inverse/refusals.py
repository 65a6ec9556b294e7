"""Why no design was found, and what would help, in words."""

from typing import cast

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.inverse.conflicts import Conflict
from guidejax.inverse.messages import failed_runs, percent, unusable
from guidejax.inverse.posterior import Assessment
from guidejax.inverse.question import Question
from guidejax.model.model import Model
from guidejax.problem.band import Band
from guidejax.problem.checklist import Banded, Derived
from guidejax.problem.parameters import Real, is_discrete
from guidejax.problem.space import Space

AT_BOUND = 0.01  # Of a range.
NAMED_BOUNDS = 8
ROOM = 2  # In the model's errors: what a wider band should leave around the closest design.
OTHER_UNITS = 30  # A factor in size that is more likely a slip than a wish.


def of_objectives(question: Question, likeliest: Assessment, min_probability: float) -> str:
    """For a spec with no requirement, which only runs that fail can put out of reach."""
    return " ".join(
        [_best_found(likeliest, min_probability), *_hints(question, likeliest.vectors[:1])]
    )


def relaxations(question: Question, conflict: Conflict) -> dict[str, float]:
    """Each requirement that could give way by itself, and by how much."""
    pairs = zip(question.checklist.names, conflict.to_meet_all.tolist(), strict=True)
    return {name: amount for name, amount in pairs if amount > 0}


def of_spec(
    question: Question, conflict: Conflict, likeliest: Assessment, min_probability: float
) -> str:
    """Which requirements are to blame, and the least that one of them would have to give."""
    entries, sentences = question.checklist.requirements, [_best_found(likeliest, min_probability)]
    chance = f"for a chance of {percent(conflict.goal)}"
    helping = np.flatnonzero(conflict.to_meet_all > 0)
    impossible = np.flatnonzero(conflict.to_meet_itself != 0)
    if len(impossible):
        names = _listed([_named(entries[at]) for at in impossible], "and")
        alone = ", even with nothing else asked" * (len(entries) > 1)
        sentences.append(f"No design meets {names}{alone}.")
    elif len(helping) > 1:
        names = _listed([_named(entries[at]) for at in helping], "and")
        sentences.append(f"{names} conflict: each can be met, but not all at once.")
    else:
        best = likeliest.requirements[likeliest.probability.argmax()]
        failing = np.flatnonzero((best < conflict.goal) | (best == best.min()))
        names = _listed([f"{_named(entries[at])} ({percent(best[at])})" for at in failing], "and")
        sentences.append(
            f"Each requirement can be met, but they conflict. The likeliest design falls short on "
            f"{names}."
        )
    if len(helping):
        ways = _listed([_giving(entries[at], conflict.to_meet_all[at]) for at in helping], "or")
        sentences.append(f"The least that one must give, as far as was found, {chance}: {ways}.")
    elif len(giving := np.flatnonzero(conflict.to_meet_itself > 0)):
        ways = _listed([_giving(entries[at], conflict.to_meet_itself[at]) for at in giving], "and")
        sentences.append(f"More than one must give, {chance}, and at the least {ways}.")
    else:
        sentences.append("Loosening only one of them would not be enough.")
    return " ".join(sentences + _hints(question, conflict.closest))


def _named(entry: Derived | Banded) -> str:
    return f"the band of {entry.name}" if isinstance(entry, Banded) else repr(entry.name)


def _giving(entry: Derived | Banded, amount: float) -> str:
    words = f"{_named(entry)} by {amount:.3g}"
    if isinstance(entry, Banded) or len(entry.comparisons) > 1 or not entry.comparisons[0].looser:
        return words
    _, bound, looser = entry.comparisons[0]
    return f"{words} (to {bound + looser * float(f'{amount:.3g}'):.6g})"


def _listed(items: list[str], joint: str) -> str:
    *others, last = items
    return f"{', '.join(others)} {joint} {last}" if others else last


def _best_found(likeliest: Assessment, min_probability: float) -> str:
    best = percent(likeliest.probability.max())
    return (
        f"No design reaches a probability of {percent(min_probability)}; the best found has {best}."
    )


def _hints(question: Question, closest: Float[np.ndarray, "1 d"]) -> list[str]:
    bands = [entry for entry in question.checklist.requirements if isinstance(entry, Banded)]
    return [
        *failed_runs(question, closest),
        *_bounds_hint(question.space, question.space.frame(closest)),
        *(hint for band in bands for hint in _units_hint(question.model, band)),
        *unusable(question),
    ]


def of_band(
    question: Question,
    vectors: Float[np.ndarray, "1 d"],
    likeliest: Assessment,
    min_probability: float,
) -> str:
    """Where the closest design misses a lone band, and how much wider the band would have to be."""
    model, closest = question.model, question.space.frame(vectors)
    _, name, _, (band, between) = cast(Banded, question.checklist.requirements[0])
    prediction = model.predictions(closest)[name]
    rows = np.stack([model.layout[name].places, prediction.mean[0], prediction.std[0]])
    table = np.vstack([between.extend(rows), *band])
    grid, mean, std, *edges = table[:, np.argsort(table[0], kind="stable")]
    band = Band(*edges)
    slack = np.minimum(mean - band.lower, band.upper - mean)
    sentences = [
        _best_found(likeliest.join(question.posterior.assess(vectors)), min_probability),
        _worst_miss(grid, mean, band) if (slack < 0).any() else _too_unsure(grid, std, slack),
    ]
    if (widening := (ROOM * std - slack).max()) > 0:
        sentences.append(
            f"Allowing for the model's error, a tolerance wider by about "
            f"{float(f'{widening:.2g}'):g} would let it through."
        )
    else:
        sentences.append("A lower min_probability would let it through.")
    return " ".join(sentences + _hints(question, vectors))


def _worst_miss(grid: Float[np.ndarray, " k"], mean: Float[np.ndarray, " k"], band: Band) -> str:
    miss = band.miss(mean)
    worst, stretches = miss.argmax(), np.cumsum(miss == 0)
    around = grid[(miss > 0) & (stretches == stretches[worst])]
    where = f"from x = {around[0]:.4g} to {around[-1]:.4g}" if len(around) > 1 else "at one point"
    is_low = mean[worst] < band.lower[worst]
    asked = f"at least {band.lower[worst]:.4g}" if is_low else f"at most {band.upper[worst]:.4g}"
    return (
        f"The closest design misses the band at {np.count_nonzero(miss)} of "
        f"{band.binding.sum()} points, worst {where}: at x = {grid[worst]:.4g} it gives "
        f"{mean[worst]:.4g}, where the target asks for {asked}."
    )


def _too_unsure(
    grid: Float[np.ndarray, " k"], std: Float[np.ndarray, " k"], slack: Float[np.ndarray, " k"]
) -> str:
    worst = np.where(std > 0, slack / np.where(std > 0, std, 1), np.inf).argmin()
    return (
        "The closest design's predicted curve lies in the band, but the model is too unsure of "
        f"it: at x = {grid[worst]:.4g} its error is about ±{std[worst]:.2g}, with "
        f"{slack[worst]:.2g} to spare. More runs near that design would help."
    )


def _bounds_hint(space: Space, closest: pd.DataFrame) -> list[str]:
    pressed = [
        name
        for name, kind in space.parameters.items()
        if isinstance(kind, Real)
        and (kind.low < kind.high and not (is_discrete(kind) and kind.gaps))
        and not AT_BOUND < kind.share(closest[name][0]) < 1 - AT_BOUND
    ]
    if not pressed:
        return []
    wide = space.widen().parameters
    from_data = any(wide[name] != space.parameters[name] for name in pressed)
    remedy = (
        "extrapolate=True (--extrapolate) searches beyond the data"
        if from_data
        else "wider ones may help"
    )
    names = ", ".join(pressed[:NAMED_BOUNDS])
    return [f"The closest design lies at the bounds of {names}; {remedy}."]


def _units_hint(model: Model, band: Banded) -> list[str]:
    if model.runs is None:
        return []
    peaks = abs(model.runs.values[:, model.layout.slices[band.response]]).max(1)
    asked, seen = abs(band.target.curve).max(), peaks[np.isfinite(peaks)]
    if asked == 0 or not len(seen) or seen.min() / OTHER_UNITS < asked < seen.max() * OTHER_UNITS:
        return []
    return [
        f"The target peaks at {asked:.3g} and the runs at {seen.min():.3g} to {seen.max():.3g}: "
        "check that they are in the same units."
    ]
