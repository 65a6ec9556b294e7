"""The sentences in which `generate` says what it made."""

import numpy as np

from guidejax.thermal.model import ThermalModel
from guidejax.thermal.request import Request, spell_conductivity
from guidejax.thermal.search import MEASURED_DECIMALS, Candidates, Findings


def one_shot_message(request: Request, drawn: Candidates) -> str:
    """How far the unrefined images are from the request."""
    porosity = f", at a median porosity of {np.median(drawn.porosity):.3f}"
    return (
        f"{_counted(len(drawn.images), request.noun)} for {request}, in one shot and so neither "
        f"screened nor refined. The median error in conductivity is "
        f"{np.median(request.error(drawn.conductivity)):.1%}{porosity if request.porosity else ''}."
    )


def search_message(
    request: Request, model: ThermalModel, findings: Findings, wanted: int, tolerance: float
) -> str:
    """How many images meet the request, and what to try if they are too few."""
    found, within = len(findings.accepted.images), f"within {100 * tolerance:g}% of {request}"
    if found == 0:
        advice = _advice(request, findings.closest)
        return f"No {request.noun} came {within}. {beyond_model(model)} {advice}"
    message = f"{_counted(found, request.noun)} {within}."
    if found < wanted:
        message += (
            f" That is fewer than the {wanted} asked for. Widen the tolerance, or try another seed "
            "for more."
        )
    return message


def beyond_model(model: ThermalModel) -> str:
    """That the model is the limit, and not physics."""
    name = f"the model with {_counted(model.pores, 'pore')}" if model.pores else "this model"
    return f"The request breaks no physical bound, but is beyond {name}."


def _advice(request: Request, closest: Candidates) -> str:
    """What to try after a search that found nothing."""
    if len(closest.images) == 0:
        flaw = "a wall that is too thin" if request.min_wall else "pores that touch"
        return f"Each {request.noun} that it drew had {flaw}."
    reached = spell_conductivity(closest.conductivity[0], f".{MEASURED_DECIMALS}f")
    if request.porosity:
        reached += f" at a porosity of {closest.porosity[0]:.3f}"
    return f"The nearest that it made has {reached}; ask for that, or widen the tolerance."


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
