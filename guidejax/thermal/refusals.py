"""Requests that are not worth trying, and what to tell the user in their place."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from guidejax.thermal.bounds import broken_bound
from guidejax.thermal.maxwell import filled
from guidejax.thermal.messages import beyond_model
from guidejax.thermal.model import ThermalModel
from guidejax.thermal.reach import Coverage
from guidejax.thermal.request import Request, spell_conductivity

# The nearest reachable conductivities are given to this many decimals, so that they can be typed.
DECIMALS = 3
# One shot has no tolerance of its own, so it is refused if it breaks a bound by more than this.
ONE_SHOT_TOLERANCE = 0.01
# Refinement often gets past the edge of the examples, so a request this far beyond it is tried.
TRIED_BEYOND_REACH = 0.1


class Refusal(NamedTuple):
    """The fields of `Generated` that say why it has no images."""

    message: str
    nearest: tuple[float, ...] | None = None
    is_impossible: bool = False


def refusal(
    request: Request,
    model: ThermalModel,
    nearest_empty: Float[np.ndarray, " d"],
    tolerance: float | None,
) -> Refusal | None:
    """Why a request is not worth trying, or None if it is.

    Args:
        nearest_empty: The empty conductivities within the model's reach that come nearest.
        tolerance: None for one shot.
    """
    reachable = filled(nearest_empty, request.pore_conductivity)
    nearest, rounding = tuple(np.round(reachable, DECIMALS).tolist()), 10.0**-DECIMALS
    if reason := broken_bound(request, tolerance or ONE_SHOT_TOLERANCE):
        message = f"No material has {request}. {reason}"
        if np.allclose(request.conductivity, nearest, rtol=0, atol=rounding):
            return Refusal(message, is_impossible=True)  # Only the porosity is at fault.
        return Refusal(f"{message} {_offer(request, nearest)}", nearest, is_impossible=True)
    opening = f"Nothing was made for {request}. {beyond_model(model)}"
    if reason := _too_thick_a_wall(request, model):
        return Refusal(f"{opening} {reason}")
    tried_beyond = 0 if tolerance is None else max(tolerance, TRIED_BEYOND_REACH)
    if np.allclose(request.conductivity, reachable, rtol=tried_beyond, atol=rounding):
        return None
    return Refusal(f"{opening} {_offer(request, nearest)}", nearest)


def _too_thick_a_wall(request: Request, model: ThermalModel) -> str | None:
    if not isinstance(model.learnt_from, Coverage):
        return None
    widest_gap = model.learnt_from.widest_gap(model.pores or 0, request.pore_conductivity)
    if model.setting.gap <= widest_gap:
        return None
    thickest = int(widest_gap - request.pixel_diagonal)
    advice = "; fewer pores allow thicker ones" if model.pores != 1 else ""
    return f"Its walls go up to {thickest} {request.length_unit}{advice}."


def _offer(request: Request, nearest: tuple[float, ...]) -> str:
    proviso = ", if the porosity is left free" if request.porosity else ""
    return f"The nearest that the model can make is {spell_conductivity(nearest)}{proviso}."
