"""Simulated training data: images of parallel elliptical pores (the paper's Sec. 2.1)."""

from collections.abc import Iterator
from operator import itemgetter
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import Array, Bool

from guidejax.errors import InputError, require_count
from guidejax.runtime.batching import batch_map
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import generator, key_from, split
from guidejax.thermal.checks import require_dimensions
from guidejax.thermal.data import MAX_IMAGES, Microstructures, Recipes, measure_each
from guidejax.thermal.ellipsoids import LEAST_GAP, MOST_PORES, Ellipsoids
from guidejax.thermal.fields import SIDE
from guidejax.thermal.placement import Placed, compact_layout, random_layout

MAX_PORE_CONDUCTIVITY = 100.0
# In mixed data, these shares of the images have pores that are empty, that conduct worse than the
# solid, and that conduct better.
PHASE_SHARES = 0.25, 0.25, 0.5
# Pores that conduct differ from the solid by a factor of at least this. Nearer 1, the
# conductivities say little about the geometry.
LEAST_CONTRAST = 1.5
# This share has a wider gap than the least, by up to this part of the spacing between pores.
WALLED_SHARE, WIDEST_GAP = 0.6, 1 / 3
# The size of a round is part of what a seed gives.
TRIED_A_ROUND, PLACED_A_CALL = 128, 16

_PLACEMENTS = {"compact": compact_layout, "random": random_layout}


def dataset(
    n: int = 10_000,
    pores: int = 4,
    *,
    dimensions: int = 2,
    mixed: bool = False,
    placement: Literal["compact", "random"] = "compact",
    seed: int = 0,
) -> Microstructures:
    """Make and measure `n` images or volumes of parallel, separate, enclosed elliptical pores.

    A smaller `n` gives the first images of a larger one.

    Args:
        mixed: Each image has its own count of pores up to `pores`, its own second phase and its
            own least wall. Otherwise the pores are empty.
        placement: "compact" packs the pores and then perturbs them. "random" is the paper's first
            method, which seldom fits large pores.
    """
    require_dimensions(dimensions)
    require_count("n", n, most=MAX_IMAGES[dimensions])
    require_count("pores", pores, most=MOST_PORES)
    if placement not in _PLACEMENTS:
        raise InputError(f"placement must be 'compact' or 'random', not {placement!r}.")
    images = np.empty((n, *(SIDE[dimensions],) * dimensions), bool)
    conductivity, recipes = np.empty((n, dimensions)), np.empty((len(Recipes._fields), n))
    rounds = _fitting_layouts(key_from(seed), pores, dimensions, mixed, placement)
    count = 0
    with progress("Simulating", n) as advance:
        while count < n:
            layouts, new = jax.tree.map(itemgetter(slice(n - count)), next(rounds))
            rows = slice(count, count + len(new.pores))
            images[rows] = batch_map(_draw, layouts, chunk=1)
            conductivity[rows] = measure_each(images[rows], new.pore_conductivity)
            recipes[:, rows], count = new, rows.stop
            advance(len(new.pores))
    return Microstructures(images, conductivity, Recipes(*recipes), bool(mixed))


def _fitting_layouts(
    key: Array, pores: int, dimensions: int, mixed: bool, placement: str
) -> Iterator[tuple[Ellipsoids, Recipes]]:
    """Round after round of random layouts and their recipes, less those whose pores do not fit."""
    key = jax.random.fold_in(key, pores)
    while True:
        key, recipe_key, layout_key = split(key, 3)
        if mixed:
            recipes = _mixed_recipes(generator(recipe_key), pores, dimensions)
        else:
            recipes = Recipes.of_empty_pores(TRIED_A_ROUND, pores)
        layouts, fits = batch_map(
            _place, recipes, dimensions, placement, chunk=PLACED_A_CALL, key=layout_key
        )
        yield jax.tree.map(itemgetter(fits), (layouts, recipes))


def _mixed_recipes(rng: np.random.Generator, most_pores: int, dimensions: int) -> Recipes:
    n = TRIED_A_ROUND
    counts = rng.integers(1, most_pores + 1, n).astype(float)
    log_contrast = rng.uniform(np.log(LEAST_CONTRAST), np.log(MAX_PORE_CONDUCTIVITY), n)
    signs = rng.choice([0, -1, 1], n, p=PHASE_SHARES)
    pore_conductivity = np.where(signs == 0, 0, np.exp(signs * log_contrast))
    spacing = SIDE[dimensions] / counts ** (1 / dimensions)
    extra_gap = (rng.random(n) < WALLED_SHARE) * rng.random(n) * WIDEST_GAP * spacing
    return Recipes(counts, pore_conductivity, LEAST_GAP + extra_gap)


def _place(recipe: Any, key: Array, dimensions: int, placement: str) -> Placed:
    return _PLACEMENTS[placement](key, dimensions, recipe.pores, recipe.gap)


def _draw(layout: Ellipsoids) -> Bool[Array, "*sides"]:
    return layout.field() > 0
