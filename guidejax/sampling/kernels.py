"""The proposals among which a population of particles shares its effort, and what each costs."""

import json
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from guidejax.runtime.batching import batch_map
from guidejax.runtime.control import either, for_each, numerics, special
from guidejax.runtime.cost import operations
from guidejax.runtime.memo import memoised
from guidejax.runtime.replaying import entry_for_trace
from guidejax.runtime.seeds import uniform
from guidejax.sampling import level_set
from guidejax.sampling.base import CHUNK, Density, float_type
from guidejax.sampling.coordinates import flat_log_prior, from_cube, from_normal, to_cube, to_normal
from guidejax.sampling.metropolis import Proposal, or_redraw
from guidejax.sampling.mixture import Mixture

# A mixture in normal coordinates suits parameters that the target leaves free. One in the cube
# suits a model that is nearly linear in its parameters. The level set suits a thin, curved sheet.
NORMAL_MIXTURE, CUBE_MIXTURE, LEVEL_SET = range(3)

JITTER = 2.0  # Each particle's step is the kernel's, times up to this factor or its inverse.
GUIDE_PARTICLES = 128
# Measured on a CPU, in the unit of `operations`: a proposal from a mixture, the algebra of one step
# along a level set, and one derivative of the residuals as a share of their own cost.
MIXTURE_COST, STEP_COST, DERIVATIVE_COST = 40_000, 60_000, 0.8


class Step(NamedTuple):
    """One step of the population: its number, its kernel and that kernel's tuning."""

    count: Int[Any, ""]
    kernel: Int[Any, ""]
    step_size: Float[Any, ""]
    fresh_share: Float[Any, ""]


class Trial(NamedTuple):
    """Each particle's proposal, and how it was made.

    Attributes:
        threshold: The rise in the log density above which it is accepted.
        jitter: The power of `JITTER` by which its step was scaled.
        local, fresh: Whether it is a step, or a new draw. A Gibbs move is neither.
    """

    position: Float[Any, "*n d"]
    threshold: Float[Any, "*n"]
    jitter: Float[Any, "*n"]
    local: Bool[Any, "*n"]
    fresh: Bool[Any, "*n"]


def costs(density: Density) -> Float[np.ndarray, " kernels"]:
    """What each kernel's proposal costs, where a likelihood costs 1."""
    likelihood, residuals, count = density_operations(density)
    derivatives = level_set.directions(count, len(density.discrete))
    path = level_set.STEPS * (residuals * (1 + DERIVATIVE_COST * derivatives) + STEP_COST)
    path = path if _has_level_sets(density) else np.inf
    return np.array([MIXTURE_COST, MIXTURE_COST, path], float_type()) / (likelihood + MIXTURE_COST)


def _has_level_sets(density: Density) -> bool:
    return density_operations(density)[2] > 0 and not density.discrete.all()


@eqx.filter_jit  # For its cache: the answers are plain numbers, which follow from the shapes.
def density_operations(density: Density) -> tuple[float, float, int]:
    """Those of one likelihood and of its residuals, in a batch; and how many residuals it has."""
    entry = entry_for_trace(_count_operations, density)
    return tuple(
        json.loads(memoised(entry, lambda: json.dumps(_count_operations(density)).encode()))
    )


def _count_operations(density: Density) -> tuple[float, float, int]:
    positions = jax.ShapeDtypeStruct((CHUNK, len(density.discrete)), float_type())
    particle = jax.make_jaxpr(jax.vmap(lambda at: density.evaluate(at)))(positions)
    residuals = jax.make_jaxpr(jax.vmap(lambda at: density.residuals(at)))(positions)
    count = residuals.out_avals[0].shape[1]
    return operations(particle.jaxpr) / CHUNK, operations(residuals.jaxpr) / CHUNK, count


def propose(
    key: PRNGKeyArray,
    positions: Float[Any, "n d"],
    density: Density,
    step: Step,
    allowance: Float[Any, ""],
) -> Trial:
    """A proposal for each particle, from the kernel that the step names."""
    by_mixture = partial(_mixture_trial, key, positions, density, step)
    if not _has_level_sets(density):
        return by_mixture()
    by_level_set = partial(_level_set_trial, key, positions, density, step, allowance)
    return either(step.kernel == LEVEL_SET, by_level_set, by_mixture)


def _mixture_trial(
    key: PRNGKeyArray, positions: Float[Any, "n d"], density: Density, step: Step
) -> Trial:
    """Proposals from a mixture, in the kernel's coordinates, and Gibbs moves of discrete ones."""
    xp, (count, size), in_cube = numerics(), positions.shape, step.kernel == CUBE_MIXTURE
    mapped = either(in_cube, lambda: to_cube(positions), lambda: to_normal(positions))
    uniforms = uniform(key, step.count, (count, size + 5 + 3))
    for_noise, for_choices, for_gibbs = xp.split(uniforms, [size, size + 5], axis=1)
    seeds, for_fresh, jitter, component, for_test = for_choices.T
    noise = special().ndtri(for_noise)
    fresh, jitter = for_fresh < step.fresh_share, 2 * jitter - 1
    step_size = xp.minimum(step.step_size * JITTER**jitter, 1)
    # Each half's mixture is fitted to the other half. Fitted to itself, it would drift.
    halves = jax.tree.map(
        lambda leaf: leaf.reshape(2, -1, *leaf.shape[1:]),
        (seeds, mapped, step_size, fresh, component, noise),
    )
    moved, asymmetry = for_each(_propose_from_fit, (halves[1][::-1], *halves))
    moved, asymmetry = moved.reshape(count, size), asymmetry.ravel()
    # Outside the cube this is NaN, which is never accepted.
    free = either(in_cube, lambda: from_cube(moved), lambda: from_normal(moved))
    asymmetry += flat_log_prior(positions) - flat_log_prior(free)
    asymmetry += xp.where(in_cube, 0, (mapped**2 - moved**2).sum(1) / 2)
    (free, asymmetry), kept = or_redraw(for_gibbs, positions, (free, asymmetry), density.stepped)
    return Trial(free, xp.log(for_test) - asymmetry, jitter, kept & ~fresh, kept & fresh)


def _propose_from_fit(half: tuple[Any, ...]) -> Proposal:
    others, seeds, *own = half
    return Mixture.fit(others, seeds).propose(*own)


def _level_set_trial(
    key: PRNGKeyArray,
    positions: Float[Any, "n d"],
    density: Density,
    step: Step,
    allowance: Float[Any, ""],
) -> Trial:
    """Paths along the level sets, under a guide that is fitted to a few of the particles."""
    few = positions[:: max(len(positions) // GUIDE_PARTICLES, 1)]
    guide = level_set.Guide.fit(few, density.linearised(few))
    shared = density, guide, step, numerics().asarray(allowance, positions.dtype)
    return batch_map(_path, positions, *shared, chunk=CHUNK, key=key)


def _path(
    position: Float[Array, " d"],
    key: PRNGKeyArray,
    density: Density,
    guide: level_set.Guide,
    step: Step,
    allowance: Float[Array, ""],
) -> Trial:
    choosing, proposing = jax.random.split(jax.random.fold_in(key, step.count))
    jitter, for_test = jax.random.uniform(choosing, (2,), position.dtype)
    jitter = 2 * jitter - 1
    step_size = step.step_size * JITTER**jitter
    moved, asymmetry = level_set.propose(proposing, position, density, guide, step_size, allowance)
    return Trial(moved, jnp.log(for_test) - asymmetry, jitter, jnp.array(True), jnp.array(False))
