"""Training a generator: preparing the data, watching the FEM error, and checkpoints."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from guidejax.errors import InputError, require_count
from guidejax.runtime.progress import progress
from guidejax.storage.archive import read_archive, write_archive
from guidejax.storage.destinations import check_files
from guidejax.storage.files import FilePath
from guidejax.thermal.adversarial import Examples, State, initial_state, train_step
from guidejax.thermal.data import (
    Microstructures,
    inverse_bin_weights,
    seeded_key,
    with_rotations,
)
from guidejax.thermal.fields import image_field
from guidejax.thermal.generators import Raster
from guidejax.thermal.measurement import conductivity, require_between
from guidejax.thermal.model import (
    ThermalModel,
    draw_images,
    fill_leaves,
    history_table,
    named_leaves,
)
from guidejax.thermal.pores import morphology
from guidejax.thermal.reach import Reach

STEPS = 6_000
FEWEST_IMAGES = 16
MOST_ELLIPSES = 16
# The solver's weight in the generator's loss. A free field could meet the solver with shapes
# that the data does not have, so there the critic has more say.
PHYSICS = {"ellipses": 500.0, "field": 60.0}
_INSPECTED = 200
_MONITORED = 64
_FORMAT = "guidejax thermal checkpoint", 1


def train(
    data: Microstructures | ArrayLike,
    *,
    steps: int = STEPS,
    generator: Literal["auto", "ellipses", "field"] = "auto",
    physics: float | None = None,
    rotate: bool = True,
    checkpoint: FilePath | None = None,
    every: int = 200,
    monitor: Callable[[int, float, float], None] | None = None,
    seed: int = 0,
) -> ThermalModel:
    """Train a conditional WGAN-GP on images `(n, 128, 128)`, or on a `dataset`.

    Images with no path across, in either direction, are left out.

    Args:
        generator: "ellipses" draws a fixed count of parallel ellipses, and "field" any shapes.
            "auto" takes the first only if the images are of that kind.
        physics: The weight of the solver's error in the generator's loss. 0 is the paper's loss.
        rotate: Also learn from each image turned by 90°.
        checkpoint: A file that is rewritten every `every` steps. If it exists, training resumes
            from it, and ends with the same weights as a run that was never stopped.
        monitor: Called every `every` steps with the step and the mean FEM errors in kx and ky.
    """
    require_count("steps", steps)
    require_count("every", every)
    key = seeded_key(seed)
    check_files(checkpoint, overwrite=True)
    data = _conducting(data)
    inspected = data.images[:: -(-len(data) // _INSPECTED)]
    pores = _ellipse_count(inspected, generator)
    physics = PHYSICS["ellipses" if pores else "field"] if physics is None else physics
    require_between("physics", physics, 0, 1e6)
    resolution = 32 if pores else _resolution(inspected)

    fields = np.stack([image_field(image, resolution) for image in data.images])
    fields, pairs = (
        with_rotations(fields, data.conductivity) if rotate else (fields, data.conductivity)
    )
    chances = inverse_bin_weights(pairs)
    examples = Examples(*(jnp.asarray(a, jnp.float32) for a in (fields, pairs, chances.cumsum())))
    run = {
        "images": hashlib.sha256(np.packbits(data.images).tobytes()).hexdigest(),
        "generator": pores,
        "steps": int(steps),
        "physics": float(physics),
        "rotate": bool(rotate),
        "seed": int(seed),
    }
    start_key, step_key = jax.random.split(key)
    state = initial_state(start_key, pores, resolution)
    rng = np.random.default_rng(seed)
    watched = pairs[rng.choice(len(pairs), _MONITORED, p=chances)]
    latents = np.hstack([watched, rng.normal(size=(_MONITORED, state.generator.noise_size))])

    def errors(state: State) -> list[Any]:
        measured = conductivity(draw_images(state.average, latents))
        return [int(state.step), *np.abs(measured / watched - 1).mean(0)]

    if checkpoint is not None and Path(checkpoint).exists():
        state, history = _resume(checkpoint, state, run)
    else:
        history = [errors(state)]
    with progress("Training", steps) as advance:
        advance(int(state.step))
        for step in range(int(state.step), steps):
            state = train_step(state, examples, step_key, int(steps), float(physics))
            advance(1)
            if (step + 1) % every == 0 or step + 1 == steps:
                history.append(errors(state))
                if checkpoint is not None:
                    arrays = named_leaves(state) | {"history": history}
                    write_archive(checkpoint, *_FORMAT, run, arrays)
                if monitor is not None:
                    monitor(*history[-1])
    return ThermalModel(state.average, pores, resolution, Reach.of(pairs), history_table(history))


def _conducting(data: Microstructures | ArrayLike) -> Microstructures:
    data = data if isinstance(data, Microstructures) else Microstructures.from_images(data)
    crossed = np.all(data.conductivity > 0, 1)
    if crossed.sum() < FEWEST_IMAGES:
        raise InputError(
            f"Training needs at least {FEWEST_IMAGES} images whose solid joins left to right and "
            f"top to bottom; {crossed.sum()} of these {len(data)} do. Add images, or check which "
            "phase is solid."
        )
    return (
        data if crossed.all() else Microstructures(data.images[crossed], data.conductivity[crossed])
    )


def _ellipse_count(images: np.ndarray, generator: str) -> int | None:
    """How many ellipses the generator should draw, or None for a free field."""
    if generator not in ("auto", "ellipses", "field"):
        raise InputError(f"generator must be 'auto', 'ellipses' or 'field', not {generator!r}.")
    if generator == "field":
        return None
    shapes = morphology(images)
    count = int(shapes["pores"].mode()[0])
    possible = 1 <= count <= MOST_ELLIPSES
    if generator == "ellipses" and not possible:
        raise InputError(
            f"The ellipse generator draws 1 to {MOST_ELLIPSES} enclosed pores, and these images "
            f"most often have {count}. Use the field generator."
        )
    alike = (shapes["pores"] == count) & (shapes["other_pores"] == 0)
    alike &= (shapes["ellipticity"] >= 0.95) & (shapes["orientation_consistency"].fillna(1) > 0.8)
    return count if possible and (generator == "ellipses" or alike.mean() >= 0.9) else None


def _resolution(images: np.ndarray) -> int:
    """The coarser field if it redraws the rarer phase to within a tenth, or else the finer."""
    coarse = Raster(jnp.stack([image_field(image, 32) for image in images]))
    wrong = np.mean((jax.vmap(Raster.field)(coarse) > 0) != images)
    return 32 if wrong <= 0.1 * min(images.mean(), 1 - images.mean()) else 64


def _resume(path: FilePath, blank: State, run: dict[str, Any]) -> tuple[State, list[Any]]:
    with read_archive(path, *_FORMAT) as (saved, arrays):
        if changed := [name for name in run if saved[name] != run[name]]:
            raise InputError(
                f"{path} is the checkpoint of a run with other settings ({', '.join(changed)}). "
                "Repeat those to resume it, or delete it to start afresh."
            )
        return fill_leaves(blank, arrays), arrays["history"].tolist()
