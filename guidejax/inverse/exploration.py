"""Search and sampling, as one pure function of a posterior and a key."""

from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Int, PRNGKeyArray

from guidejax.errors import InputError
from guidejax.inverse.posterior import Posterior
from guidejax.inverse.support import chain_starts, merit, search_support
from guidejax.runtime.batching import batch_map
from guidejax.runtime.compiling import tracing
from guidejax.runtime.control import numerics, only_if
from guidejax.runtime.hosts import on_this_host
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import split
from guidejax.sampling.base import Draws, Particle, Sampler
from guidejax.sampling.smc import SMC
from guidejax.search.pso import PSO

HOPELESS = 1e-4  # Of min_probability. Sampling seldom improves on the search by more.
LEAST_SOUGHT = 1e-12  # The probability that a search aims for where any will do.
LEAST_DRAWS = 4


class Status(IntEnum):
    """How an exploration ended."""

    FOUND = 0
    """A draw, or a particle of the search, reaches `min_probability`."""
    IMPROBABLE = 1
    """The posterior was sampled, but nothing reaches it."""
    OUT_OF_REACH = 2
    """The search stayed far below it, so nothing was sampled."""


class Exploration(NamedTuple):
    """What `explore` found, in free coordinates. `posterior.to_design` turns them into designs.

    Attributes:
        status: A `Status`, as a number.
        searched: The search's particles, the likeliest first.
        draws: The sampler's, with their scored `particles`. Out of reach they are `None`, or under
            `jit` or `vmap`, zeros.
    """

    status: Int[Any, ""]
    searched: Particle
    search_iterations: Int[Any, ""]
    draws: Draws | None


def explore(
    posterior: Posterior,
    key: PRNGKeyArray,
    sampler: Sampler | None = None,
    init: PSO | None = None,
    min_probability: Any = 0.01,
) -> Exploration:
    """Search for the posterior's support, and sample it unless that is hopeless.

    It works under `jit` and `vmap`, where its shapes depend only on those of the arguments. The
    settings are `design`'s.
    """
    chosen, search = SMC() if sampler is None else sampler, PSO() if init is None else init
    if tracing() and not chosen.traceable:
        raise InputError(
            f"{type(chosen).__name__} cannot run under jit or vmap. If its `sample` is a pure JAX "
            "function, give its class `traceable = True`."
        )
    xp, (searching, sampling) = numerics(), split(key, 2)
    floor = xp.log(xp.maximum(min_probability, LEAST_SOUGHT))
    with progress("Searching", None):
        searched, iterations = search_support(posterior, search, floor, searching, chosen.regions)
    best = merit(searched)[0]
    hopeful = best >= floor + np.log(HOPELESS)
    draws = only_if(hopeful, lambda: _scored_draws(chosen, posterior, searched, sampling))
    if draws is not None and draws.particles is not None:
        best = xp.maximum(best, merit(draws.particles).max())
    status = xp.where(best >= floor, Status.FOUND.value, Status.IMPROBABLE.value)
    status = xp.where(hopeful, status, Status.OUT_OF_REACH.value)
    return Exploration(status, searched, iterations, draws)


def _scored_draws(
    sampler: Sampler, posterior: Posterior, searched: Particle, key: PRNGKeyArray
) -> Draws:
    draws = Draws(*sampler.sample(posterior, chain_starts(searched), key))
    chains, dimension = numerics().asarray(draws.positions), posterior.chart.dimension
    if chains.ndim != 3 or chains.shape[2] != dimension or chains.shape[1] < LEAST_DRAWS:
        raise InputError(
            f"A sampler must return positions of shape (chains, {LEAST_DRAWS} or more draws, "
            f"{dimension}), not {chains.shape}."
        )
    particles = draws.particles or posterior.evaluate_all(chains.reshape(-1, dimension))
    return draws._replace(positions=chains, particles=particles)


def explore_together(
    posteriors: Sequence[Posterior],
    key: PRNGKeyArray,
    sampler: Sampler,
    search: PSO,
    min_probabilities: Sequence[float],
) -> list[Exploration]:
    """`explore` for each posterior. Those of one shape are one batch, on this host's devices."""
    groups, found = defaultdict(list), {}
    for index, posterior in enumerate(posteriors):
        arrays, constants = eqx.partition(posterior, eqx.is_array)
        shapes = tuple(leaf.shape for leaf in jax.tree.leaves(arrays))
        groups[jax.tree.structure(posterior), shapes, *jax.tree.leaves(constants)].append(index)
    for indices in groups.values():
        arrays, constants = eqx.partition([posteriors[index] for index in indices], eqx.is_array)
        stacked = jax.tree.map(lambda *each: np.stack(each), *jax.device_get(arrays))
        items = stacked, np.take(min_probabilities, indices)
        with on_this_host():
            batch = batch_map(_explore_one, items, constants[0], key, sampler, search, chunk=1)
        for row, index in enumerate(indices):
            found[index] = jax.tree.map(lambda leaf, row=row: leaf[row], batch)
    return [found[index] for index in range(len(posteriors))]


def _explore_one(
    item: tuple[Posterior, Any],
    constants: Posterior,
    key: PRNGKeyArray,
    sampler: Sampler,
    search: PSO,
) -> Exploration:
    return explore(eqx.combine(item[0], constants), key, sampler, search, item[1])
