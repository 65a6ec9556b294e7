"""From wanted conductivities to images or volumes that have them."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from guidejax.errors import InputError, require_count
from guidejax.storage.files import FilePath
from guidejax.thermal.checks import require_between
from guidejax.thermal.ellipsoids import LEAST_GAP
from guidejax.thermal.fem import DIRECTIONS
from guidejax.thermal.messages import one_shot_message, search_message
from guidejax.thermal.model import DEFAULT_PORES, ThermalModel, load
from guidejax.thermal.pores import morphology, thinnest_wall
from guidejax.thermal.refusals import refusal
from guidejax.thermal.request import Request
from guidejax.thermal.search import Candidates, one_shot, search

MAX_COUNT = {2: 10_000, 3: 1_000}  # By dimensions.
# The least is the solver's own tolerance.
TOLERANCE_RANGE = 1e-4, 0.5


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
    require_between("tolerance (0.01 is 1%)", tolerance, *TOLERANCE_RANGE)
    require_count("n", n, most=MAX_COUNT[request.dimensions])
    require_count("seed", seed, least=0)
    model = _model_for(request, model, pores)
    nearest_empty = model.reach.nearest(request.conductivity, request.pore_conductivity)
    promised = tolerance if refine else None
    if refused := refusal(request, model, nearest_empty, promised):
        return Generated(request, model, *Candidates.none(model), promised, *refused)

    rng = np.random.default_rng(seed)
    if not refine:
        drawn = one_shot(model, request, nearest_empty, n, rng)
        return Generated(request, model, *drawn, None, one_shot_message(request, drawn))
    findings = search(model, request, nearest_empty, n, tolerance, rng)
    message = search_message(request, model, findings, n, tolerance)
    return Generated(request, model, *findings.accepted, tolerance, message, findings.nearest)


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
        gap=max(LEAST_GAP, (request.min_wall or 0) + request.pixel_diagonal),
        has_porosity=request.porosity is not None,
    )
