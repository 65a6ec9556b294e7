"""Training a generator: the examples, the loop of steps, and the FEM error along the way."""

from collections.abc import Callable
from operator import itemgetter
from pathlib import Path
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from guidejax.errors import InputError, require_count
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import key_from, split
from guidejax.storage.destinations import check_files
from guidejax.storage.files import FilePath
from guidejax.thermal.adversarial import Examples, State, initial_state, train_step
from guidejax.thermal.checkpoints import Run, read_checkpoint, write_checkpoint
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
from guidejax.thermal.fields import image_field
from guidejax.thermal.generators import Architecture, draw_images
from guidejax.thermal.inspection import choose_architecture
from guidejax.thermal.model import DEFAULT_PORES, Setting, ThermalModel, history_table
from guidejax.thermal.pores import porosities
from guidejax.thermal.reach import Coverage, Reach

STEPS = 6_000
FEWEST_IMAGES = 16
# The solver's weight in the generator's loss. A free field could meet the solver with shapes
# that the data does not have, so there the critic has more say.
PHYSICS = {"ellipses": 500.0, "field": 60.0}
MOST_PHYSICS = 1e6
MONITORED_IMAGES = {2: 64, 3: 16}  # By dimensions.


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
    start_key, step_key = split(key_from(seed), 2)
    check_files(checkpoint, overwrite=True)
    data = _conducting(data)
    architecture = choose_architecture(data, generator)
    if physics is None:
        physics = PHYSICS["ellipses" if architecture.pores else "field"]
    require_between("physics", physics, 0, MOST_PHYSICS)
    run = Run.of(data, architecture, steps, physics, rotate, seed)

    examples = _examples(data, architecture, rotate)
    chances = inverse_bin_weights(np.asarray(examples.conditions.empty_conductivity))
    if checkpoint is not None and Path(checkpoint).exists():
        blank = jax.eval_shape(lambda: initial_state(start_key, architecture))
        state, history = read_checkpoint(checkpoint, run, blank, is_simulated=bool(data.recipes))
    else:
        state = initial_state(start_key, architecture)
        history = [_history_row(state, examples, chances, seed)]

    on_device = jax.tree.map(lambda a: jnp.asarray(a, jnp.float32), (examples, chances.cumsum()))
    with progress("Training", steps) as advance:
        advance(int(state.step))
        for step in range(int(state.step) + 1, steps + 1):
            state = train_step(state, *on_device, step_key, run.steps, run.physics)
            advance(1)
            if step % every == 0 or step == steps:
                history.append(_history_row(state, examples, chances, seed))
                if checkpoint is not None:
                    write_checkpoint(checkpoint, run, state, history)
                if monitor is not None:
                    monitor(*history[-1])
    return _model(state, architecture, examples.conditions, history)


def _conducting(data: Microstructures | ArrayLike) -> Microstructures:
    """The measured images that have a path across in every direction."""
    data = data if isinstance(data, Microstructures) else Microstructures.from_images(data)
    conducts = data.conducts()
    if conducts.sum() < FEWEST_IMAGES:
        raise InputError(
            f"Training needs at least {FEWEST_IMAGES} images whose solid joins left to right and "
            f"top to bottom; {conducts.sum()} of these {len(data)} do. Add images, or check which "
            "phase is solid."
        )
    return data if conducts.all() else data.take(conducts)


def _examples(data: Microstructures, architecture: Architecture, rotate: bool) -> Examples:
    """Each image's field, and the condition that it would answer."""
    fields = np.stack([image_field(image, architecture.resolution) for image in data.images])
    empty, measured = data.empty_conductivity(), data.conductivity
    if rotate:
        fields = turned_images(fields)
        empty, measured = turned_conductivity(empty), turned_conductivity(measured)
    originals = np.arange(len(fields)) % len(data)
    recipes = data.recipes or Recipes.of_empty_pores(len(data), architecture.pores or 0)
    pores, pore_conductivity, gap = recipes.take(originals)
    # Only networks for mixed data can read a porosity, so the others' is left free.
    porosity = porosities(data.images)[originals] * data.is_mixed
    conditions = Condition._make((empty, porosity, pore_conductivity, gap, pores))
    return Examples._make((fields, conditions, measured))


def _history_row(state: State, examples: Examples, chances: np.ndarray, seed: int) -> list[float]:
    """The step, and the mean FEM errors of one-shot images. The seed fixes their inputs."""
    rng = np.random.default_rng(seed)
    rows = rng.choice(len(chances), MONITORED_IMAGES[examples.conditions.dimensions], p=chances)
    _, conditions, wanted = jax.tree.map(itemgetter(rows), examples)
    noise = rng.normal(size=(len(rows), state.generator.noise_size))
    images = draw_images(state.average, noise, conditions)
    measured = measure_each(images, conditions.pore_conductivity)
    return [int(state.step), *np.abs(measured / wanted - 1).mean(0)]


def _model(
    state: State, architecture: Architecture, conditions: Condition, history: list[list[float]]
) -> ThermalModel:
    table = history_table(history, architecture.dimensions)
    if not architecture.is_mixed:
        reach = Reach.of(np.asarray(conditions.empty_conductivity))
        return ThermalModel(state.average, architecture, reach, table, Setting(architecture.pores))
    empty, _, pore_conductivity, gap, pores = (np.asarray(c, np.float32) for c in conditions)
    coverage = Coverage(empty, pores, pore_conductivity, gap)
    setting = Setting(min(DEFAULT_PORES, architecture.pores or 0))
    return ThermalModel(state.average, architecture, coverage, table, setting)
