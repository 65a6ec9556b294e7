"""A Metropolis step that carries a particle's terms along, and a Gibbs move for discrete ones."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray
lazy from blackjax.mcmc.random_walk import RWState, build_rmh

from guidejax.runtime.control import numerics, where_rows
from guidejax.sampling.base import Density, Particle
from guidejax.sampling.coordinates import flat_log_prior, from_cube

GIBBS_SHARE = 0.3  # Of the proposals, where there are stepped coordinates.

# A position, and log q(back) − log q(there).
Proposal = tuple[Float[Any, "*n d"], Float[Any, "*n"]]


def metropolis(
    key: PRNGKeyArray,
    particle: Particle,
    proposal: Proposal,
    density: Density,
    log_target: Callable[[Particle], Array] = Particle.log_density,
) -> tuple[Particle, Bool[Array, ""]]:
    """Accept or reject. A proposal outside the constraints is rejected, never redrawn."""
    # Not at the top: the default sampler needs no BlackJAX, which is slow to import.
    proposed = density.evaluate(proposal[0])
    state, info = build_rmh()(
        key,
        RWState((particle, jnp.zeros_like(proposal[1])), log_target(particle)),
        lambda carried: log_target(carried[0]) + carried[1],
        lambda *_: (proposed, proposal[1]),
    )
    return state.position[0], info.is_accepted


def redraw(
    uniforms: Float[Any, "*n 2"], position: Float[Any, "*n d"], stepped: np.ndarray
) -> Proposal:
    """Metropolis within Gibbs: propose one stepped coordinate afresh, from the flat prior.

    The `uniforms` choose the coordinate and its value.
    """
    chosen = stepped & (stepped.cumsum() - 1 == (uniforms[..., :1] * stepped.sum()).astype(int))
    moved = numerics().where(chosen, from_cube(uniforms[..., 1:]), position)
    return moved, flat_log_prior(position) - flat_log_prior(moved)


def or_redraw(
    uniforms: Float[Any, "*n 3"],
    position: Float[Any, "*n d"],
    proposal: Proposal,
    stepped: np.ndarray,
) -> tuple[Proposal, Bool[Any, "*n"]]:
    """Now and then put a Gibbs move in the proposal's place, and say whether it was kept."""
    if not stepped.any():
        return proposal, np.True_
    kept = uniforms[..., 2] > GIBBS_SHARE
    return where_rows(kept, proposal, redraw(uniforms[..., :2], position, stepped)), kept
