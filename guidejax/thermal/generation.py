"""From wanted conductivities to images or volumes that have them."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from guidejax.errors import InputError, require_count
from guidejax.storage.files import FilePath
from guidejax.thermal.bounds import broken_bound
from guidejax.thermal.checks import require_between
from guidejax.thermal.ellipsoids import LEAST_GAP
from guidejax.thermal.maxwell import filled
from guidejax.thermal.measurement import DIRECTIONS
from guidejax.thermal.model import DEFAULT_PORES, ThermalModel, load
from guidejax.thermal.pores import morphology, thinnest_wall
from guidejax.thermal.reach import Coverage
from guidejax.thermal.request import Request, spell_conductivity
from guidejax.thermal.search import Candidates, one_shot, search

MAX_COUNT = {2: 10_000, 3: 1_000}  # By dimensions.
# The nearest reachable conductivities are given to this many decimals, so that they can be typed.
DECIMALS = 3
# One shot has no tolerance of its own, so it is refused if it breaks a bound by more than this.
ONE_SHOT_TOLERANCE = 0.01
# Refinement often gets past the edge of the examples, so a request this far beyond it is tried.
TRIED_BEYOND_REACH = 0.1


@dataclass(frozen=True, eq=False)
class Generated:
    """Microstructures for one request.

    Attributes:
        images: The images or volumes; true is solid. Empty if the request was refused.
        conductivity: kx, ky and any kz of exactly those images, by FEM.
        latents: For each image, the vector from which `model` draws it.
        tolerance: The largest relative error allowed, or None for one shot.
        nearest: If nothing was found, the nearest conductivities that the model can reach.
        is_impossible: The request breaks the bounds that hold for any material.
    """

    request: Request
    model: ThermalModel
    images: Bool[np.ndarray, "n *sides"]
    conductivity: Float[np.ndarray, "n d"]
    latents: Float[np.ndarray, "n latent"]
    tolerance: float | None
    message: str
    nearest: tuple[float, ...] | None = None
    is_impossible: bool = False

    @property
    def target(self) -> tuple[float, ...]:
        """The conductivities that were asked for."""
        return self.request.conductivity

    @property
    def found(self) -> bool:
        """Whether there is any image."""
        return len(self.images) > 0

    @property
    def error(self) -> Float[np.ndarray, " n"]:
        """Each image's relative error, in the worst direction."""
        return self.request.error(self.conductivity)

    def to_pandas(self) -> pd.DataFrame:
        """One row an image: conductivities, error, `morphology` and the thinnest wall."""
        dimensions = self.request.dimensions
        table = pd.DataFrame(self.conductivity, columns=DIRECTIONS[:dimensions])
        table = table.assign(error=self.error).join(morphology(self.images, dimensions=dimensions))
        return table.assign(wall=np.array([thinnest_wall(solid) for solid in self.images], float))

    def plot(self) -> Any:
        """The first images, or views of the first volumes, as a matplotlib figure."""
        from guidejax.report.thermal import images_figure

        return images_figure(self)

    def __repr__(self) -> str:
        return f"Generated({self.message!r})"


def generate(
    kx: float,
    ky: float,
    pores: int | None = None,
    n: int = 16,
    *,
    kz: float | None = None,
    pore_conductivity: float = 0.0,
    porosity: float | tuple[float, float] | None = None,
    min_wall: float | None = None,
    refine: bool = True,
    tolerance: float = 0.01,
    model: ThermalModel | FilePath | None = None,
    seed: int = 0,
) -> Generated:
    """Make `n` images of 128² pixels, or with `kz` volumes of 64³, that have these conductivities.

    A request that no material can meet, or that is beyond the model, gives no images and a message
    that says which.

    Args:
        kx: Along the columns. All conductivities are relative to the solid's.
        pores: How many, from 1 to 16; by default 4. A model of one's own images keeps its count.
        pore_conductivity: That of the second phase, from 0 (empty pores) to 100 (a filler).
        porosity: The second phase's share: a number, which is met to 0.005, or a range.
        min_wall: The least thickness of solid between two pores, in pixels.
        refine: Screen by FEM, refine along the solver's gradient, and return only distinct images
            that meet the whole request, even if that leaves fewer than `n`. False is the paper's
            one shot: nothing is screened.
        tolerance: The largest relative error in a conductivity.
        model: One's own, from `train`, or its file.
    """
    target = (kx, ky) if kz is None else (kx, ky, kz)
    request = Request.checked(target, pore_conductivity, porosity, min_wall)
    require_between("tolerance (0.01 is 1%)", tolerance, 1e-4, 0.5)
    require_count("n", n, most=MAX_COUNT[request.dimensions])
    require_count("seed", seed, least=0)
    model = _model_for(request, model, pores)
    empty = model.reach.nearest(request.conductivity, request.pore_conductivity)
    if refusal := _refusal(request, model, empty, tolerance if refine else None):
        return refusal

    rng = np.random.default_rng(seed)
    if not refine:
        drawn = one_shot(model, request, empty, n, rng)
        return Generated(request, model, *drawn, None, _one_shot_message(request, drawn))
    kept, best = search(model, request, empty, n, tolerance, rng)
    found, within = len(kept.images), f"within {100 * tolerance:g}% of {request}"
    if found == 0:
        nearest = tuple(best.conductivity[0].round(4).tolist()) if len(best.images) else None
        message = f"No {_noun(request)} came {within}. {_shortfall(request, model, best)}"
        return Generated(request, model, *kept, tolerance, message, nearest)
    message = f"{_count(found, _noun(request))} {within}."
    if found < n:
        message += f" That is fewer than the {n} asked for: a wider tolerance would give more."
    return Generated(request, model, *kept, tolerance, message)


def _model_for(
    request: Request, model: ThermalModel | FilePath | None, pores: int | None
) -> ThermalModel:
    """The given or the shipped model, set to the request."""
    if model is None:
        model = load(DEFAULT_PORES, dimensions=request.dimensions)
    elif isinstance(model, str | PathLike):
        model = load(model)
    elif not isinstance(model, ThermalModel):
        raise InputError(f"model must come from thermal.train, or be its file, not {model!r}.")
    if model.dimensions != request.dimensions:
        advice = "volumes, so give kz" if model.dimensions == 3 else "images, so leave out kz"
        raise InputError(f"This model makes {advice}.")
    if pores is not None and model.architecture.is_mixed:
        model = model.set_to(pores=pores)
    return model.set_to(
        pore_conductivity=request.pore_conductivity,
        gap=max(LEAST_GAP, (request.min_wall or 0) + _pixel_diagonal(request)),
        has_porosity=request.porosity is not None,
    )


def _pixel_diagonal(request: Request) -> float:
    """Drawing two pores in pixels can thin the wall between them by this much."""
    return request.dimensions**0.5


def _refusal(
    request: Request, model: ThermalModel, empty: np.ndarray, tolerance: float | None
) -> Generated | None:
    """The result for a request that is not worth trying, given the nearest point within reach."""
    target, reached = np.array(request.conductivity), filled(empty, request.pore_conductivity)
    nearest = tuple(np.round(reached, DECIMALS).tolist())
    kind = "pair" if request.dimensions == 2 else "triple"
    offer = f"The nearest reachable {kind} is {spell_conductivity(nearest)}"
    offer += ", if the porosity is left free." if request.porosity else "."

    def refuse(message: str, nearest: Any = None, is_impossible: bool = False) -> Generated:
        nothing = Candidates.none(model)
        return Generated(request, model, *nothing, tolerance, message, nearest, is_impossible)

    slack = 0 if tolerance is None else max(tolerance, TRIED_BEYOND_REACH)
    is_within_reach = np.allclose(target, reached, rtol=slack, atol=10.0**-DECIMALS)
    if reason := broken_bound(request, tolerance or ONE_SHOT_TOLERANCE):
        message = f"No material has {request}. {reason}"
        if np.allclose(target, nearest, rtol=0, atol=10.0**-DECIMALS):  # The porosity is at fault.
            return refuse(message, is_impossible=True)
        return refuse(f"{message} {offer}", nearest, is_impossible=True)
    beyond = f"{request} breaks no physical bound, but is beyond {_name(model)}."
    if isinstance(model.learnt_from, Coverage):
        widest = model.learnt_from.widest_gap(model.pores or 0, request.pore_conductivity)
        if model.setting.gap > widest:
            thickest = int(widest - _pixel_diagonal(request))
            return refuse(
                f"{beyond} Its walls go up to {thickest}; fewer pores allow thicker ones."
            )
    return None if is_within_reach else refuse(f"{beyond} {offer}", nearest)


def _one_shot_message(request: Request, drawn: Candidates) -> str:
    message = (
        f"{_count(len(drawn.images), _noun(request))} for {request} in one shot, with a median "
        f"error of {np.median(request.error(drawn.conductivity)):.1%}"
    )
    if request.porosity:
        message += f" and a median porosity of {np.median(drawn.porosity):.3f}"
    return message + "."


def _shortfall(request: Request, model: ThermalModel, best: Candidates) -> str:
    """What to try after a search that found nothing."""
    beyond = f"That breaks no physical bound, but is beyond {_name(model)}."
    if len(best.images) == 0:
        flaw = "a wall that is too thin" if request.min_wall else "pores that touch"
        return f"{beyond} Each that it drew had {flaw}."
    reached = spell_conductivity(best.conductivity[0], ".4f")
    if request.porosity:
        reached += f" at a porosity of {best.porosity[0]:.3f}"
    return f"{beyond} The nearest reached is {reached}; ask for that, or widen the tolerance."


def _name(model: ThermalModel) -> str:
    return f"the model with {_count(model.pores, 'pore')}" if model.pores else "this model"


def _noun(request: Request) -> str:
    return "image" if request.dimensions == 2 else "volume"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
