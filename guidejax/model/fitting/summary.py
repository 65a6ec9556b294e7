"""A model's held-out figures, worked out at the end of a fit."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from guidejax.model.fitting.choice import Choice
from guidejax.model.fitting.limits import ModelLimits
from guidejax.model.fitting.preparation import Prepared
from guidejax.model.scaling import expand
from guidejax.model.validation import PROMISE, Validation, reliability
from guidejax.problem.responses import Response
from guidejax.surrogates.base import Moments, Runs

STRETCHES = 5  # Parts of the curve, each with a tolerance of its own.
JUMP_MARGIN = 2  # Points to each side of a jump, which no tolerance covers.


def summarise(
    response: Response,
    prepared: Prepared,
    choice: Choice,
    limits: ModelLimits,
    held: Runs,
    claims: Float[np.ndarray, " m"],
    outcomes: Bool[np.ndarray, " m"],
) -> Validation:
    """The figures of the `held` runs, and of the practice bands' claims and outcomes on them."""
    grid, knee, scale = prepared.data.grid, prepared.knee, held.scale * prepared.varies
    curves, predicted = (
        expand(held.centre + scale * values, knee)
        for values in (held.responses, choice.moments.mean)
    )
    squared = float(np.mean((curves - predicted) ** 2))
    at_jump = _at_jump(held.jumps, choice.moments)

    def distances_from(centres: Any) -> Float[np.ndarray, "n k"]:
        """In the user's units, or on a logarithmic scale as a share of the value."""
        apart = abs(held.responses - centres) * scale * (True if at_jump is None else ~at_jump)
        return apart if knee is None else np.expm1(apart)

    def tolerance(apart: Float[np.ndarray, "n m"]) -> float:
        """What the promised share of the runs keeps within, at all these points at once."""
        return float(np.quantile(apart.max(1), PROMISE))

    errors = distances_from(choice.moments.mean)
    parts = np.array_split(np.arange(len(grid)), min(STRETCHES, len(grid)))
    along = np.stack([grid, np.quantile(errors, PROMISE, axis=0)])
    stretches = np.array([(*grid[part[[0, -1]]], tolerance(errors[:, part])) for part in parts])
    unit = np.sqrt(np.mean(held.scale**2))
    return Validation(
        surrogate=choice.name,
        scores={name: error * unit for name, error in choice.errors.items()},
        runs=len(errors),
        rmse=squared**0.5,
        explained=1 - squared / max(float(curves.var(0).mean()), 1e-300),
        tolerance=tolerance(errors),
        brier=float(np.mean((claims - outcomes) ** 2)),
        reliability=reliability(claims, outcomes),
        jumps=at_jump is not None,
        relative=knee is not None,
        notes=prepared.notes,
        along=along if response.is_curve else None,
        stretches=stretches if response.is_curve else None,
        blind_tolerance=tolerance(distances_from(0)),
        doubling_gain=limits.doubling_gain,
        measure="RMSE" if knee is None else "RMSE of the logarithm",
        is_number=not response.is_curve,
        axes=response.axes,
    )


def _at_jump(places: np.ndarray | None, moments: Moments) -> Bool[np.ndarray, "n k"] | None:
    """The points between where each jump was foreseen and where it came, with a margin."""
    if places is None or moments.jump is None:
        return None
    foreseen = (moments.jump.log_odds < 0).sum(1)
    apart = abs(np.arange(moments.mean.shape[1]) - (places + foreseen - 1)[:, None] / 2)
    return apart < abs(places - foreseen)[:, None] / 2 + JUMP_MARGIN
