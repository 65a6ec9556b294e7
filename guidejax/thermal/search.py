"""Drawing, screening and refining candidates until enough of them meet a request."""

from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from guidejax.runtime.batching import batch_map
from guidejax.runtime.progress import progress
from guidejax.thermal.fields import SIDE
from guidejax.thermal.maxwell import OPEN_RANGE, geometry_of
from guidejax.thermal.measurement import conductivity
from guidejax.thermal.model import ThermalModel
from guidejax.thermal.pores import count_pores, porosities, thinnest_wall
from guidejax.thermal.refinement import Goal, refine
from guidejax.thermal.request import POROSITY_TOLERANCE, Request

ROUNDS = 8
# For each image still wanted, this many are drawn, and the closest is refined. Drawing is cheap
# beside refining, and a closer start needs fewer steps.
DRAWN_PER_REFINED = 2
# Refinement aims this far into each tolerance, which leaves room for the user's own solver.
CONDUCTIVITY_AIM, POROSITY_AIM = 0.25, 0.4
# By dimensions, the fewest that are refined in a round, so that one bad start does not waste it.
FEWEST_A_ROUND = {2: 4, 3: 2}
# And the most until one has passed, so that a hopeless request costs little.
MOST_AT_FIRST = {2: 16, 3: 4}
# The search ends early if the closest image of a round misses by more than this many tolerances.
HOPELESS_MISS = 5.0
# Most images have this share of Maxwell's porosity, so within a wide range the search starts there.
USUAL_POROSITY = 0.85, 0.98
MEASURED_DECIMALS = 4  # The solver's tolerance leaves no more.


class Candidates(NamedTuple):
    """Images, with what was measured on those very images."""

    images: Bool[np.ndarray, "n *sides"]
    conductivity: Float[np.ndarray, "n d"]
    latents: Float[np.ndarray, "n latent"]

    @classmethod
    def drawn(cls, model: ThermalModel, latents: Float[np.ndarray, "n latent"]) -> Candidates:
        """Draw and measure the images of some latent vectors."""
        images, pore_conductivity = model.draw(latents), model.setting.pore_conductivity
        measured = conductivity(images, pore_conductivity, dimensions=model.dimensions)
        return cls(images, measured, latents)

    @classmethod
    def none(cls, model: ThermalModel) -> Candidates:
        """No images, in arrays of the model's shapes."""
        images = np.empty((0, *(SIDE[model.dimensions],) * model.dimensions), bool)
        latents = np.empty((0, model.latent_size), np.float32)
        return cls(images, np.empty((0, model.dimensions)), latents)

    @property
    def porosity(self) -> Float[np.ndarray, " n"]:
        """The share of each image that is not solid."""
        return porosities(self.images)

    def take(self, rows: Any) -> Candidates:
        """Some of them."""
        return jax.tree.map(itemgetter(rows), self)

    def followed_by(self, others: Candidates) -> Candidates:
        """These, then the others."""
        return Candidates(*map(np.concatenate, zip(self, others, strict=True)))


class Findings(NamedTuple):
    """The distinct images that meet a request; and the closest valid image, if there was any."""

    accepted: Candidates
    closest: Candidates

    @property
    def nearest(self) -> tuple[float, ...] | None:
        """If no image was accepted, the conductivities of the closest."""
        if len(self.accepted.images) or not len(self.closest.images):
            return None
        return tuple(self.closest.conductivity[0].round(MEASURED_DECIMALS).tolist())


def one_shot(
    model: ThermalModel,
    request: Request,
    empty_conductivity: Float[np.ndarray, " d"],
    n: int,
    rng: np.random.Generator,
) -> Candidates:
    """`n` images straight from the generator, which is asked for these empty conductivities."""
    latents = rng.normal(size=(n, model.latent_size))
    latents[:, : model.dimensions] = asked = np.clip(empty_conductivity, *OPEN_RANGE)
    if request.porosity is not None:
        usual = geometry_of(asked).porosity * rng.uniform(*USUAL_POROSITY, n)
        low, high, _ = _porosity_goal(request)
        latents[:, -1] = usual.clip(low, high).clip(*OPEN_RANGE)
    return Candidates.drawn(model, latents.astype(np.float32))


def search(
    model: ThermalModel,
    request: Request,
    empty_conductivity: Float[np.ndarray, " d"],
    n: int,
    tolerance: float,
    rng: np.random.Generator,
) -> Findings:
    """Draw, screen and refine in rounds, until `n` images meet the request or hope runs out."""

    def misses(candidates: Candidates) -> Float[np.ndarray, " n"]:
        return request.miss(candidates.conductivity, candidates.porosity, tolerance)

    def closest_of(candidates: Candidates, count: int) -> Candidates:
        return candidates.take(np.argsort(misses(candidates))[:count])

    accepted = closest = Candidates.none(model)
    with progress("Refining", n) as advance:
        for _ in range(ROUNDS):
            before = len(accepted.images)
            count = _round_size(n, before, model.dimensions)
            drawn = one_shot(model, request, empty_conductivity, DRAWN_PER_REFINED * count, rng)
            refined = _refined(model, closest_of(drawn, count).latents, _goal(request, tolerance))
            valid = refined.take(_are_valid(refined.images, model.pores, request.min_wall))
            closest = closest_of(closest.followed_by(valid), 1)
            accepted = accepted.followed_by(valid.take(misses(valid) <= 1))
            accepted = accepted.take(_distinct_rows(accepted.images)[:n])
            advance(len(accepted.images) - before)
            if len(accepted.images) == n or np.any(misses(closest) > HOPELESS_MISS):
                break
    return Findings(accepted, closest)


def _round_size(wanted: int, accepted: int, dimensions: int) -> int:
    """How many images to refine next."""
    count = wanted - accepted if accepted else min(wanted, MOST_AT_FIRST[dimensions])
    return max(count, FEWEST_A_ROUND[dimensions])


def _porosity_goal(request: Request) -> tuple[float, float, float]:
    """The range to aim for, which lies inside the accepted one, and the allowance around it."""
    low, high = request.accepted_porosity
    margin = min(POROSITY_TOLERANCE, (high - low) / 2)
    return low + margin, high - margin, POROSITY_AIM * margin


def _goal(request: Request, tolerance: float) -> Goal:
    conductivities = [(k, k, CONDUCTIVITY_AIM * tolerance * k) for k in request.conductivity]
    porosity = _porosity_goal(request) if request.porosity else (-np.inf, np.inf, 1)
    return Goal(*np.array([*conductivities, porosity], np.float32).T)


def _refined(model: ThermalModel, latents: Float[np.ndarray, "n latent"], goal: Goal) -> Candidates:
    starts = model.inputs(latents)
    ends = batch_map(refine, starts, model.generator, goal, chunk=1, vectorised=True)
    # What is reported is measured afresh, on the very images that are returned.
    return Candidates.drawn(model, model.latents(*ends))


def _are_valid(
    images: Bool[np.ndarray, "n *sides"], pores: int | None, min_wall: float | None
) -> Bool[np.ndarray, " n"]:
    """Whether each image has the right count of enclosed pores, and walls that are thick enough."""

    def is_valid(solid: np.ndarray) -> bool:
        if pores is not None and count_pores(solid) != (pores, 0):
            return False
        # A lone pore has no wall, which is NaN and passes.
        return min_wall is None or not thinnest_wall(solid) < min_wall

    return np.array([is_valid(solid) for solid in images], bool)


def _distinct_rows(images: Bool[np.ndarray, "n *sides"]) -> Int[np.ndarray, " distinct"]:
    packed = pd.Index([np.packbits(image).tobytes() for image in images])
    return np.flatnonzero(~packed.duplicated())
