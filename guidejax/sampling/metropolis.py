"""A Metropolis step that carries a point's terms along, and a Gibbs move for discrete ones."""

from collections.abc import Callable

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc.random_walk import RWState
from jax.scipy.stats import logistic
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from guidejax.sampling.base import Density, Point

GIBBS_SHARE = 0.3

# A position, and log q(back) − log q(there).
Proposal = tuple[Float[Array, " d"], Float[Array, ""]]


def metropolis(
    key: PRNGKeyArray,
    point: Point,
    proposal: Proposal,
    density: Density,
    log_target: Callable[[Point], Array] = Point.log_density,
) -> tuple[Point, Bool[Array, ""]]:
    """Accept or reject. A proposal outside the constraints is rejected, never redrawn."""
    return accept(key, point, density.point(proposal[0]), proposal[1], log_target)


def accept(
    key: PRNGKeyArray,
    point: Point,
    proposed: Point,
    asymmetry: Float[Array, ""],
    log_target: Callable[[Point], Array],
) -> tuple[Point, Bool[Array, ""]]:
    """The same, for a proposal that is already scored."""
    state, info = blackjax.rmh.build_kernel()(
        key,
        RWState((point, jnp.zeros_like(asymmetry)), log_target(point)),
        lambda carried: log_target(carried[0]) + carried[1],
        lambda *_: (proposed, asymmetry),
    )
    return state.position[0], info.is_accepted


def redraw(key: PRNGKeyArray, position: Float[Array, " d"], stepped: np.ndarray) -> Proposal:
    """Metropolis within Gibbs: propose one stepped coordinate afresh, from the flat prior."""
    which, value = jax.random.split(key)
    chosen = np.arange(len(stepped)) == jax.random.choice(which, np.flatnonzero(stepped))
    moved = jnp.where(chosen, jax.random.logistic(value, dtype=position.dtype), position)
    return moved, (logistic.logpdf(position) - logistic.logpdf(moved)).sum()


def or_redraw(
    key: PRNGKeyArray, position: Float[Array, " d"], proposal: Proposal, stepped: np.ndarray
) -> tuple[Proposal, Bool[Array, ""]]:
    """Now and then put a Gibbs move in the proposal's place, and say whether it was kept."""
    if not stepped.any():
        return proposal, jnp.array(True)
    coin, key = jax.random.split(key)
    kept = jax.random.uniform(coin) > GIBBS_SHARE
    gibbs = redraw(key, position, stepped)
    return jax.tree.map(lambda own, other: jnp.where(kept, own, other), proposal, gibbs), kept
