"""From a wanted pair of conductivities to images that have them."""

from dataclasses import dataclass
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from guidejax.errors import InputError, require_count
from guidejax.runtime.batching import batch_map
from guidejax.runtime.progress import progress
from guidejax.storage.files import FilePath
from guidejax.thermal.data import require_pore_count
from guidejax.thermal.fields import SIZE
from guidejax.thermal.measurement import conductivity, require_between
from guidejax.thermal.model import ThermalModel, load
from guidejax.thermal.pores import morphology
from guidejax.thermal.refinement import refine_latents

MAX_IMAGES = 10_000
ROUNDS = 8
# For each image still wanted, this many are drawn, and the closest is refined.
SCREENED = 2
# Refinement aims well inside the tolerance, which leaves room for the user's own solver.
AIM = 0.25
MIN_ELLIPTICITY = 0.95
_FEWEST_A_ROUND = 4


@dataclass(frozen=True, eq=False)
class Generated:
    """Microstructures for one target.

    Attributes:
        images: True is solid. Empty if the target is out of reach.
        conductivity: kx and ky of exactly those images, by FEM.
        latents: The model's latent vector for each image.
        tolerance: The largest relative error allowed, or None for one shot.
        nearest: If nothing was found, the nearest pair that can be reached.
    """

    target: tuple[float, float]
    images: Bool[np.ndarray, "n 128 128"]
    conductivity: Float[np.ndarray, "n 2"]
    latents: Float[np.ndarray, "n latent"]
    tolerance: float | None
    message: str
    nearest: tuple[float, float] | None = None

    @property
    def found(self) -> bool:
        """Whether there is any image."""
        return len(self.images) > 0

    @property
    def error(self) -> Float[np.ndarray, " n"]:
        """Each image's relative error, in the worse direction."""
        return _error(self.conductivity, self.target)

    def to_pandas(self) -> pd.DataFrame:
        """One row an image: kx, ky, the error, and the columns of `morphology`."""
        kx, ky = self.conductivity.T
        measured = pd.DataFrame({"kx": kx, "ky": ky, "error": self.error})
        return measured.join(morphology(self.images))

    def plot(self) -> Any:
        """The first images under their kx and ky, as a matplotlib figure."""
        from guidejax.report.thermal import images_figure

        return images_figure(self)

    def __repr__(self) -> str:
        return f"Generated({self.message!r})"


class _Batch(NamedTuple):
    images: np.ndarray
    conductivity: np.ndarray
    latents: np.ndarray

    def take(self, rows: np.ndarray) -> "_Batch":
        return _Batch(*(column[rows] for column in self))


def generate(
    kx: float,
    ky: float,
    pores: int = 4,
    n: int = 16,
    *,
    refine: bool = True,
    tolerance: float = 0.01,
    model: ThermalModel | FilePath | None = None,
    seed: int = 0,
) -> Generated:
    """Make `n` images of 128 × 128 pixels whose conductivities are kx and ky.

    A pair out of reach gives no images, and a result that names the nearest reachable pair.

    Args:
        kx: Along the columns, relative to the solid's conductivity. The pores insulate.
        pores: 1, 2, 4 or 8: which shipped model to use. It has no effect if `model` is given.
        refine: Screen by FEM, refine along the solver's gradient, and return only distinct images
            that are within `tolerance` and, for ellipses, of the right count and shape, even if
            that leaves fewer than `n`. False is the paper's one shot: nothing is screened.
        model: One's own, from `train`, or its file.
    """
    require_between("kx (relative to the solid's conductivity)", kx, 0, 1e6)
    require_between("ky (relative to the solid's conductivity)", ky, 0, 1e6)
    require_between("tolerance (0.01 is 1%)", tolerance, 1e-4, 0.5)
    require_count("n", n, most=MAX_IMAGES)
    require_count("seed", seed, least=0)
    model = _choose_model(model, pores)
    target, rng = (float(kx), float(ky)), np.random.default_rng(seed)
    asked = f"kx = {target[0]:g}, ky = {target[1]:g}"

    nearest = model.reach.nearest(target)
    # Refinement can also serve a target whose tolerance overlaps the reach.
    if np.any(np.abs(nearest - target) > (tolerance if refine else 0) * np.array(target)):
        x, y = nearest.tolist()
        kind = f"the model of {_count(model.pores, 'pore')}" if model.pores else "this model"
        message = (
            f"{asked} is out of reach for {kind}. "
            f"The nearest reachable pair is kx = {x:g}, ky = {y:g}."
        )
        if max(target) > 1:
            message += " Conductivities are relative to the solid's: divide yours by it."
        return Generated(target, *_nothing(model), tolerance if refine else None, message, (x, y))

    if not refine:
        batch = _measured(model, _latents(model, nearest, n, rng))
        middle = np.median(_error(batch.conductivity, target))
        message = (
            f"{_count(n, 'image')} for {asked} in one shot, with a median error of {middle:.1%}."
        )
        return Generated(target, *batch, None, message)

    batch, closest = _search(model, target, n, tolerance, rng)
    found, within = len(batch.images), f"within {100 * tolerance:g}% of {asked}"
    if found == 0:
        x, y = closest.tolist()
        message = (
            f"No image came {within}. The nearest reached is kx = {x:.4f}, ky = {y:.4f}; ask for "
            "that, or widen the tolerance."
        )
        return Generated(target, *batch, tolerance, message, (x, y))
    message = f"{_count(found, 'image')} {within}."
    if found < n:
        message += f" That is fewer than the {n} asked for: a wider tolerance would give more."
    return Generated(target, *batch, tolerance, message)


def _choose_model(model: ThermalModel | FilePath | None, pores: int) -> ThermalModel:
    if model is None:
        require_pore_count(pores)
        return load(pores)
    if isinstance(model, ThermalModel):
        return model
    if not isinstance(model, str | PathLike):
        raise InputError(f"model must come from thermal.train, or be its file, not {model!r}.")
    return load(model)


def _search(
    model: ThermalModel,
    target: tuple[float, float],
    n: int,
    tolerance: float,
    rng: np.random.Generator,
) -> tuple[_Batch, np.ndarray]:
    """Up to `n` images that pass, and the conductivities of the closest image seen."""
    kept = _nothing(model)
    seen: list[np.ndarray] = []
    with progress("Refining", n) as advance:
        for _ in range(ROUNDS):
            before = len(kept.images)
            wanted = max(n - before, _FEWEST_A_ROUND)
            drawn = _measured(
                model, _latents(model, model.reach.nearest(target), SCREENED * wanted, rng)
            )
            starts = drawn.latents[np.argsort(_error(drawn.conductivity, target))[:wanted]]
            goals = np.array(target, np.float32), np.float32(AIM * tolerance)
            latents = batch_map(
                refine_latents, starts, model.generator, *goals, chunk=1, vectorised=True
            )
            # What is reported is measured afresh, on the very images that are returned.
            refined = _measured(model, latents)
            refined = refined.take(_well_formed(refined.images, model.pores))
            seen.extend(refined.conductivity if len(refined.images) else drawn.conductivity)
            passed = refined.take(_error(refined.conductivity, target) <= tolerance)
            kept = _Batch(*map(np.concatenate, zip(kept, passed, strict=True)))
            kept = kept.take(_first_of_each(kept.images)[:n])
            advance(len(kept.images) - before)
            if len(kept.images) == n:
                break
    return kept, seen[np.nanargmin(_error(np.array(seen), target))]


def _latents(
    model: ThermalModel, condition: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    noise = rng.normal(size=(n, model.generator.noise_size))
    return np.hstack([np.tile(condition, (n, 1)), noise]).astype(np.float32)


def _measured(model: ThermalModel, latents: np.ndarray) -> _Batch:
    images = model.draw(latents)
    return _Batch(images, conductivity(images), latents)


def _nothing(model: ThermalModel) -> _Batch:
    latents = np.empty((0, model.latent_size), np.float32)
    return _Batch(np.empty((0, SIZE, SIZE), bool), np.empty((0, 2)), latents)


def _well_formed(images: np.ndarray, pores: int | None) -> Bool[np.ndarray, " n"]:
    if pores is None:
        return np.ones(len(images), bool)
    shapes = morphology(images)
    counted = (shapes["pores"] == pores) & (shapes["other_pores"] == 0)
    aligned = shapes["orientation_consistency"].fillna(1) == 1
    return (counted & aligned & (shapes["ellipticity"] >= MIN_ELLIPTICITY)).to_numpy()


def _first_of_each(images: np.ndarray) -> np.ndarray:
    return np.flatnonzero(
        ~pd.Index([np.packbits(image).tobytes() for image in images]).duplicated()
    )


def _error(pairs: np.ndarray, target: tuple[float, float]) -> np.ndarray:
    return np.abs(pairs / target - 1).max(-1)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
