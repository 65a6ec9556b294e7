"""Training a generator: preparing the data, watching the FEM error, and checkpoints."""

import hashlib
from collections.abc import Callable
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from guidejax.errors import InputError, require_count
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import key_from
from guidejax.storage.destinations import check_files
from guidejax.storage.files import FilePath
from guidejax.thermal import saving
from guidejax.thermal.adversarial import Examples, State, initial_state, train_step
from guidejax.thermal.checks import require_between
from guidejax.thermal.conditions import Condition
from guidejax.thermal.data import (
    Microstructures,
    Recipes,
    inverse_bin_weights,
    measure_each,
    turned_conductivity,
    turned_images,
)
from guidejax.thermal.ellipsoids import LEAST_GAP, MOST_PORES
from guidejax.thermal.field_generator import Raster
from guidejax.thermal.fields import SIDE, image_field
from guidejax.thermal.generators import Architecture, draw_images
from guidejax.thermal.model import DEFAULT_PORES, Setting, ThermalModel, history_table
from guidejax.thermal.pores import morphology
from guidejax.thermal.reach import Coverage, Reach

STEPS = 6_000
FEWEST_IMAGES = 16
# The solver's weight in the generator's loss. A free field could meet the solver with shapes
# that the data does not have, so there the critic has more say.
PHYSICS = {"ellipses": 500.0, "field": 60.0}
# The pixels along a side of one value of the critic's field. The fine one is used if the coarse
# one would misdraw more than this share of the rarer phase.
COARSE_CELL, FINE_CELL, MOST_MISDRAWN = 4, 2, 0.1
# Images count as parallel ellipses if this share of them have one count of pores, with at least
# this ellipticity and more than this consistency of orientation.
LEAST_ALIKE, LEAST_ELLIPTICITY, LEAST_CONSISTENCY = 0.9, 0.95, 0.8
_INSPECTED = 200
_MONITORED = {2: 64, 3: 16}  # By dimensions.


def train(
    data: Microstructures | ArrayLike,
    *,
    steps: int = STEPS,
    generator: Literal["auto", "ellipses", "field"] = "auto",
    physics: float | None = None,
    rotate: bool = True,
    checkpoint: FilePath | None = None,
    every: int = 200,
    monitor: Callable[..., None] | None = None,
    seed: int = 0,
) -> ThermalModel:
    """Train a conditional WGAN-GP on images `(n, 128, 128)`, or on a `dataset`.

    Images with no path across, in some direction, are left out.

    Args:
        generator: "ellipses" draws parallel ellipses or ellipsoids, and "field" any shapes.
            "auto" takes the first only if the images are of that kind.
        physics: The weight of the solver's error in the generator's loss. 0 is the paper's loss.
        rotate: Also learn from each image turned by 90°.
        checkpoint: A file that is rewritten every `every` steps. If it exists, training resumes
            from it, and ends with the same weights as a run that was never stopped.
        monitor: Called every `every` steps with the step and the mean FEM error in each direction.
    """
    require_count("steps", steps)
    require_count("every", every)
    start_key, step_key = jax.random.split(key_from(seed))
    check_files(checkpoint, overwrite=True)
    data = _conducting(data)
    architecture = choose_architecture(data, generator)
    physics = PHYSICS["ellipses" if architecture.pores else "field"] if physics is None else physics
    require_between("physics", physics, 0, 1e6)
    run = {
        "images": hashlib.sha256(np.packbits(data.images).tobytes()).hexdigest(),
        "generator": architecture.pores,
        "steps": int(steps),
        "physics": float(physics),
        "rotate": bool(rotate),
        "seed": int(seed),
    }

    examples = _examples(data, architecture, rotate)
    chances = inverse_bin_weights(np.asarray(examples.conditions.empty))
    state = initial_state(start_key, architecture)
    errors = _monitored_errors(examples, chances, state.generator.noise_size, seed)
    if checkpoint is not None and Path(checkpoint).exists():
        state, history = _resume(checkpoint, state, run, data)
    else:
        history = [errors(state)]
    on_device = jax.tree.map(lambda a: jnp.asarray(a, jnp.float32), (examples, chances.cumsum()))
    with progress("Training", steps) as advance:
        advance(int(state.step))
        for step in range(int(state.step) + 1, steps + 1):
            state = train_step(state, *on_device, step_key, int(steps), float(physics))
            advance(1)
            if step % every == 0 or step == steps:
                history.append(errors(state))
                if checkpoint is not None:
                    content = run | {"history": np.array(history)}
                    saving.write(checkpoint, saving.CHECKPOINT, content, state)
                if monitor is not None:
                    monitor(*history[-1])
    return _model(state, architecture, examples.conditions, history)


def _conducting(data: Microstructures | ArrayLike) -> Microstructures:
    data = data if isinstance(data, Microstructures) else Microstructures.from_images(data)
    crossed = np.all(data.conductivity > 0, 1)
    if crossed.sum() < FEWEST_IMAGES:
        raise InputError(
            f"Training needs at least {FEWEST_IMAGES} images whose solid joins left to right and "
            f"top to bottom; {crossed.sum()} of these {len(data)} do. Add images, or check which "
            "phase is solid."
        )
    # Simulated pores are enclosed, so only one's own images, which have no recipes, can block.
    return (
        data if crossed.all() else Microstructures(data.images[crossed], data.conductivity[crossed])
    )


def choose_architecture(data: Microstructures, generator: str) -> Architecture:
    """The networks that suit the data."""
    if generator not in ("auto", "ellipses", "field"):
        raise InputError(f"generator must be 'auto', 'ellipses' or 'field', not {generator!r}.")
    dimensions = data.conductivity.shape[1]
    coarse = SIDE[dimensions] // COARSE_CELL
    if data.recipes is not None and generator != "field":
        return Architecture(int(data.recipes.pores.max()), coarse, dimensions, data.is_mixed)
    if dimensions == 3 or data.is_mixed:
        raise InputError(
            "Volumes and mixed data need the generator of ellipses, and must come from "
            "thermal.dataset."
        )
    inspected = data.images[:: -(-len(data) // _INSPECTED)]
    pores = None if generator == "field" else _ellipse_count(inspected, generator == "ellipses")
    is_coarse = pores or _misdrawn(inspected, coarse) <= MOST_MISDRAWN
    return Architecture(pores, coarse if is_coarse else SIDE[2] // FINE_CELL)


def _ellipse_count(images: np.ndarray, is_required: bool) -> int | None:
    """How many ellipses the images have, or None if they are not of that kind."""
    shapes = morphology(images)
    count = int(shapes["pores"].mode()[0])
    is_possible = 1 <= count <= MOST_PORES
    if is_required and not is_possible:
        raise InputError(
            f"The ellipse generator draws 1 to {MOST_PORES} enclosed pores, and these images "
            f"most often have {count}. Use the field generator."
        )
    alike = (shapes["pores"] == count) & (shapes["other_pores"] == 0)
    alike &= shapes["ellipticity"] >= LEAST_ELLIPTICITY
    alike &= shapes["orientation_consistency"].fillna(1) > LEAST_CONSISTENCY
    return count if is_possible and (is_required or alike.mean() >= LEAST_ALIKE) else None


def _misdrawn(images: np.ndarray, resolution: int) -> float:
    """The pixels that a field of this resolution gets wrong, over those of the rarer phase."""
    fields = Raster(jnp.stack([image_field(image, resolution) for image in images]))
    wrong = np.sum((jax.vmap(Raster.field)(fields) > 0) != images)
    return float(wrong / max(min(images.sum(), (~images).sum()), 1))


def _examples(data: Microstructures, architecture: Architecture, rotate: bool) -> Examples:
    """Each image's field, and the request that it would answer."""
    fields = np.stack([image_field(image, architecture.resolution) for image in data.images])
    empty, measured, ones = data.empty_conductivity(), data.conductivity, np.ones(len(data))
    if rotate:
        fields = turned_images(fields)
        empty, measured = turned_conductivity(empty), turned_conductivity(measured)
    rows = np.arange(len(fields)) % len(data)
    recipes = data.recipes or Recipes(ones * (architecture.pores or 0), 0 * ones, LEAST_GAP * ones)
    pores, pore_conductivity, gap = recipes.take(rows)
    # Only networks for mixed data can read a porosity, so the others' is left free.
    porosity = (1 - data.images.reshape(len(data), -1).mean(1)) * data.is_mixed
    conditions = Condition(empty, porosity[rows], pore_conductivity, gap, pores)  # type: ignore[arg-type]
    return Examples(fields, conditions, measured)  # type: ignore[arg-type]


def _monitored_errors(
    examples: Examples, chances: np.ndarray, noise_size: int, seed: int
) -> Callable[[State], list[Any]]:
    """A function that gives the step, and the mean FEM errors of a fixed set of one-shot images."""
    rng = np.random.default_rng(seed)
    rows = rng.choice(len(chances), _MONITORED[examples.fields.ndim - 1], p=chances)
    conditions, wanted = jax.tree.map(itemgetter(rows), examples[1:])
    noise = rng.normal(size=(len(rows), noise_size))

    def errors(state: State) -> list[Any]:
        images = draw_images(state.average, noise, conditions)
        measured = measure_each(images, conditions.pore_conductivity)
        return [int(state.step), *np.abs(measured / wanted - 1).mean(0)]

    return errors


def _resume(
    path: FilePath, blank: State, run: dict[str, Any], data: Microstructures
) -> tuple[State, list[Any]]:
    with saving.read(path, saving.CHECKPOINT) as saved:
        if saved["version"] == 1 and data.recipes is not None:
            # `dataset` drew from a narrower range then, so the same call gave other images.
            saved["images"] = run["images"]
        if changed := [name for name in run if saved[name] != run[name]]:
            raise InputError(
                f"{path} is the checkpoint of a run with other settings ({', '.join(changed)}). "
                "Repeat those to resume it, or delete it to start afresh."
            )
        return saving.with_weights(blank, saved["weights"]), saved["history"].tolist()


def _model(
    state: State, architecture: Architecture, conditions: Condition, history: list[Any]
) -> ThermalModel:
    table = history_table(history, architecture.dimensions)
    if not architecture.is_mixed:
        reach = Reach.of(np.asarray(conditions.empty))
        return ThermalModel(state.average, architecture, reach, table, Setting(architecture.pores))
    columns = conditions.empty, conditions.pores, conditions.pore_conductivity, conditions.gap
    coverage = Coverage(*(np.asarray(column, np.float32) for column in columns))
    setting = Setting(min(DEFAULT_PORES, architecture.pores or 0))
    return ThermalModel(state.average, architecture, coverage, table, setting)
