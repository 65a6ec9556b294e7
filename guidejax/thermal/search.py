"""Drawing, screening and refining candidates until enough of them meet a request."""

from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from guidejax.runtime.batching import batch_map
from guidejax.runtime.progress import progress
from guidejax.thermal.fields import SIDE
from guidejax.thermal.maxwell import shape_of
from guidejax.thermal.measurement import conductivity
from guidejax.thermal.model import ThermalModel
from guidejax.thermal.pores import count_pores, thinnest_wall
from guidejax.thermal.reach import OPEN_RANGE
from guidejax.thermal.refinement import Goal, refine
from guidejax.thermal.request import POROSITY_TOLERANCE, Request

ROUNDS = 8
# For each image still wanted, this many are drawn, and the closest is refined.
SCREENED = 2
# Refinement aims this far into the tolerance, which leaves room for the user's own solver.
AIM, POROSITY_AIM = 0.25, 0.4
# By dimensions, the fewest that are refined in a round, and the most until one has passed.
FEWEST_A_ROUND, MOST_AT_FIRST = {2: 4, 3: 2}, {2: 16, 3: 4}
# The search ends early if the first round's best misses by more than this many tolerances.
HOPELESS = 5.0
# Most structures have this share of the porosity that the Hashin–Shtrikman bound allows.
USUAL_POROSITY = 0.85, 0.98


class Candidates(NamedTuple):
    """Images, with what was measured on those very images."""

    images: Bool[np.ndarray, "n *sides"]
    conductivity: Float[np.ndarray, "n d"]
    latents: Float[np.ndarray, "n latent"]

    @classmethod
    def drawn(cls, model: ThermalModel, latents: np.ndarray) -> "Candidates":
        """Draw and measure the images of some latent vectors."""
        images, phase = model.draw(latents), model.setting.pore_conductivity
        return cls(images, conductivity(images, phase, dimensions=model.dimensions), latents)

    @classmethod
    def none(cls, model: ThermalModel) -> "Candidates":
        """No images, in arrays of the model's shapes."""
        images = np.empty((0, *(SIDE[model.dimensions],) * model.dimensions), bool)
        latents = np.empty((0, model.latent_size), np.float32)
        return cls(images, np.empty((0, model.dimensions)), latents)

    @property
    def porosity(self) -> Float[np.ndarray, " n"]:
        """The share of each image that is not solid."""
        return 1 - self.images.mean(tuple(range(1, self.images.ndim)))

    def take(self, rows: Any) -> "Candidates":
        """Some of them."""
        return jax.tree.map(itemgetter(rows), self)

    def joined(self, others: "Candidates") -> "Candidates":
        """These, then the others."""
        return Candidates(*map(np.concatenate, zip(self, others, strict=True)))


def one_shot(
    model: ThermalModel, request: Request, empty: np.ndarray, n: int, rng: np.random.Generator
) -> Candidates:
    """`n` images straight from the generator, conditioned on the conductivities `empty`."""
    latents = rng.normal(size=(n, model.latent_size))
    latents[:, : model.dimensions] = np.clip(empty, *OPEN_RANGE)
    if request.porosity is not None:
        usual = shape_of(latents[0, : model.dimensions])[0] * rng.uniform(*USUAL_POROSITY, n)
        latents[:, -1] = np.clip(np.clip(usual, *_porosity_goal(request)[:2]), *OPEN_RANGE)
    return Candidates.drawn(model, latents.astype(np.float32))


def search(
    model: ThermalModel,
    request: Request,
    empty: np.ndarray,
    n: int,
    tolerance: float,
    rng: np.random.Generator,
) -> tuple[Candidates, Candidates]:
    """Up to `n` distinct images that meet the request, and the closest sound image, if any."""

    def closest(candidates: Candidates, count: int) -> Candidates:
        return candidates.take(np.argsort(_misses(candidates, request, tolerance))[:count])

    kept = best = Candidates.none(model)
    with progress("Refining", n) as advance:
        for _ in range(ROUNDS):
            before = len(kept.images)
            # Until something passes, a round is small, so that a hopeless request costs little.
            wanted = n - before if before else min(n, MOST_AT_FIRST[model.dimensions])
            wanted = max(wanted, FEWEST_A_ROUND[model.dimensions])
            starts = closest(one_shot(model, request, empty, SCREENED * wanted, rng), wanted)
            refined = _refined(model, starts.latents, _goal(request, tolerance))
            refined = refined.take(_are_sound(refined.images, model.pores, request.min_wall))
            best = closest(best.joined(refined), 1)
            kept = kept.joined(refined.take(_misses(refined, request, tolerance) <= 1))
            kept = kept.take(_first_of_each(kept.images)[:n])
            advance(len(kept.images) - before)
            if len(kept.images) == n or np.any(_misses(best, request, tolerance) > HOPELESS):
                break
    return kept, best


def _misses(candidates: Candidates, request: Request, tolerance: float) -> Float[np.ndarray, " n"]:
    """The error in conductivity or in porosity, whichever is worse. Up to 1 is acceptable."""
    low, high = request.accepted_porosity
    outside = np.maximum(low - candidates.porosity, candidates.porosity - high)
    in_porosity = 1 + outside / POROSITY_TOLERANCE if request.porosity else 0
    return np.maximum(request.error(candidates.conductivity) / tolerance, in_porosity)


def _porosity_goal(request: Request) -> tuple[float, float, float]:
    """The range to aim for, which lies inside the accepted one, and the slack around it."""
    low, high = request.accepted_porosity
    margin = min(POROSITY_TOLERANCE, (high - low) / 2)
    return low + margin, high - margin, POROSITY_AIM * margin


def _goal(request: Request, tolerance: float) -> Goal:
    wanted = [(k, k, AIM * tolerance * k) for k in request.conductivity]
    porosity = _porosity_goal(request) if request.porosity else (-np.inf, np.inf, 1)
    return Goal(*np.array([*wanted, porosity], np.float32).T)


def _refined(model: ThermalModel, latents: np.ndarray, goal: Goal) -> Candidates:
    inputs = batch_map(
        refine, model.inputs(latents), model.generator, goal, chunk=1, vectorised=True
    )
    # What is reported is measured afresh, on the very images that are returned.
    return Candidates.drawn(model, model.latents(*inputs))


def _are_sound(
    images: np.ndarray, pores: int | None, min_wall: float | None
) -> Bool[np.ndarray, " n"]:
    """Whether each image has the right count of enclosed pores, and walls that are thick enough."""

    def is_sound(solid: np.ndarray) -> bool:
        if pores is not None and count_pores(solid) != (pores, 0):
            return False
        return min_wall is None or not thinnest_wall(solid) < min_wall

    return np.array([is_sound(solid) for solid in images], bool)


def _first_of_each(images: np.ndarray) -> np.ndarray:
    packed = pd.Index([np.packbits(image).tobytes() for image in images])
    return np.flatnonzero(~packed.duplicated())
