"""What a search found, or why it found nothing, in words."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.model.model import Model
from guidejax.problem.band import Band
from guidejax.problem.parameters import Real, is_discrete
from guidejax.problem.roles import few_values, few_values_notes
from guidejax.problem.space import Space
from guidejax.problem.target import Target

LONG_SHOT = 0.5
AT_BOUND = 0.01  # Of a range.
OFTEN_FAILS = 0.9  # A chance of ending well under which failed runs are worth a word.
OTHER_UNITS = 30  # A factor in size that is more likely a slip than a wish.


def percent(probability: float) -> str:
    if probability > 0.9995:
        return "over 99.9%"
    return (
        "under 0.01%"
        if probability < 1e-4
        else f"{100 * probability:.{3 if probability > 0.1 else 2}g}%"
    )


def success(
    model: Model,
    designs: pd.DataFrame,
    probability: Float[np.ndarray, " m"],
    n: int,
    complaints: list[str],
) -> str:
    count, mean = len(probability), probability.mean()
    lowest, highest = percent(probability.min()), percent(probability.max())
    odds = lowest if lowest == highest else f"{lowest} to {highest}"
    sentences = [f"Found {count} design{'s' * (count > 1)}, with probability {odds}."]
    if count < n:
        sentences.append(f"That is fewer than the {n} asked for: no other reaches min_probability.")
    if mean < LONG_SHOT:
        sentences.append(
            f"These are long shots: expect about {count * mean:.2g} of them to work. "
            "A wider tolerance, or more runs near them, would raise the odds."
        )
    if complaints:
        sentences.append(
            f"The sampling was poor ({'; '.join(complaints)}), so good regions may be missing or "
            "over-weighted. Each design's probability still holds. Try SMC with more particles."
        )
    sentences += _failures(model, designs) + _unseen_values(model, designs)
    return " ".join(sentences + _doubts(model))


def refusal(
    model: Model, target: Target, space: Space, closest: pd.DataFrame, best: float, least: float
) -> str:
    (band, between), prediction = target.limits(model.grid), model.predict(closest)
    rows = np.stack([model.grid, prediction.mean[0], prediction.std[0]])
    table = np.vstack([between.extend(rows), *band])
    grid, mean, std, *edges = table[:, np.argsort(table[0], kind="stable")]
    band = Band(*edges)
    miss = band.miss(mean)
    slack = np.minimum(mean - band.lower, band.upper - mean)
    sentences = [
        f"No design reaches a probability of {percent(least)}; the best found has {percent(best)}."
    ]
    if miss.any():
        worst = miss.argmax()
        apart = np.cumsum(miss == 0)
        stretch = grid[(miss > 0) & (apart == apart[worst])]
        where = (
            f"from x = {stretch[0]:.4g} to {stretch[-1]:.4g}"
            if len(stretch) > 1
            else "at one point"
        )
        low = mean[worst] < band.lower[worst]
        asked = f"at least {band.lower[worst]:.4g}" if low else f"at most {band.upper[worst]:.4g}"
        sentences.append(
            f"The closest design misses the band at {np.count_nonzero(miss)} of "
            f"{band.binding.sum()} points, worst {where}: at x = {grid[worst]:.4g} it gives "
            f"{mean[worst]:.4g}, where the target asks for {asked}."
        )
    else:
        worst = np.where(std > 0, slack / np.where(std > 0, std, 1), np.inf).argmin()
        sentences.append(
            "The closest design's predicted curve lies in the band, but the model is too unsure of "
            f"it: at x = {grid[worst]:.4g} its error is about ±{std[worst]:.2g}, with "
            f"{slack[worst]:.2g} to spare. More runs near that design would help."
        )
    if (widening := (2 * std - slack).max()) > 0:
        sentences.append(f"A tolerance wider by about {widening:.2g} would let it through.")
    else:
        sentences.append("A lower min_probability would let it through.")
    sentences += _failures(model, closest)
    return " ".join(sentences + _bounds(space, closest) + _units(model, target) + _doubts(model))


def _bounds(space: Space, closest: pd.DataFrame) -> list[str]:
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
    return [f"It lies at the bounds of {', '.join(pressed[:8])}; {remedy}."]


def _failures(model: Model, designs: pd.DataFrame) -> list[str]:
    if (chance := model.survival(model.offsets(designs)).mean()) >= OFTEN_FAILS:
        return []
    return [
        f"Going by the runs that failed, such a run gives a curve only {percent(chance)} of the "
        "time, which the probabilities include."
    ]


def _unseen_values(model: Model, designs: pd.DataFrame) -> list[str]:
    seen = {} if model.runs is None else few_values(model.space, model.runs.designs)
    return few_values_notes(
        {
            name: values
            for name, values in seen.items()
            if designs[name].nunique() > 1 and not designs[name].isin(values).all()
        }
    )


def _units(model: Model, target: Target) -> list[str]:
    if model.runs is None:
        return []
    asked, seen = abs(target.curve).max(), abs(model.runs.responses).max(1)
    if asked == 0 or seen.min() / OTHER_UNITS < asked < seen.max() * OTHER_UNITS:
        return []
    return [
        f"The target peaks at {asked:.3g} and the runs at {seen.min():.3g} to {seen.max():.3g}: "
        "check that they are in the same units."
    ]


def _doubts(model: Model) -> list[str]:
    return [model.validation.verdict] if model.validation and not model.validation.usable else []
