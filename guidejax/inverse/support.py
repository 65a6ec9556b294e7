"""The search for designs whose probability is not negligible (Sec. 2.3).

It scores draws from the prior, and goes on only as far as it must: to Gauss–Newton descents on the
residuals, which have wide basins where a precise model's likelihood is a needle; and then to
swarms on the likelihood itself, which can also change discrete parameters.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from scipy.special import expit

from guidejax.errors import InputError
from guidejax.inverse.posterior import Posterior, to_free
from guidejax.problem.spacing import farthest_first
from guidejax.runtime.compiling import jit
from guidejax.runtime.control import when, while_loop
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import next_key, split
from guidejax.sampling.base import Density, Point
from guidejax.search.gauss_newton import WALL, gauss_newton
from guidejax.search.polish import polish
from guidejax.search.pso import PSO, Swarm

DESCENTS = 32  # At a time.
DESCENT_ROUNDS = 4
PATIENCE = 12  # Iterations that the swarms get in which to make progress.
LEAST_PROGRESS = 0.05  # The share of its log-likelihood that their best must shed in that time.
STARTS = 64
START_RANGE = 4.0  # How far below the best log-likelihood a chain may start.


class Support(NamedTuple):
    """What a search found, the likeliest first, and the iterations that its swarms took."""

    points: Point
    iterations: Int[Any, ""]


class _Descending(NamedTuple):
    points: Point
    rounds: Int[Any, ""]
    arrived: Int[Any, ""]


class _Flying(NamedTuple):
    swarm: Swarm
    record: Float[Any, ""]
    waited: Int[Any, ""]
    goes_on: Bool[Any, ""]


def search_support(
    density: Density, search: PSO, floor: Any, key: PRNGKeyArray, wanted: int = 1
) -> Support:
    """Look for `wanted` points with a log-likelihood of `floor` or more. It is a pure function."""
    drawing, flying = split(key, 2)
    count = search.swarms * search.particles
    drawn, arrived = _ranked(density.points(density.initial(drawing, count)), floor)

    def goes_on(state: _Descending) -> Any:
        return (state.rounds < DESCENT_ROUNDS) & (state.arrived < wanted)

    def descend(state: _Descending) -> _Descending:
        ends = gauss_newton(density.linearised, _next_starts(state))
        return _with_ends(state, density.points(ends), floor)

    found, _, arrived = while_loop(goes_on, descend, _Descending(drawn, np.int32(0), arrived))

    def fly(_: Support) -> Support:
        swarm = _run_swarms(density, search, found, floor, flying)
        return Support(density.points(_free(swarm.best)), swarm.iteration)

    flown, iterations = when(arrived == 0, fly, Support(drawn, np.int32(0)))
    return Support(_ranked(found.join(flown), floor)[0], iterations)


def merit(points: Point) -> Float[Array, " n"]:
    """The log-likelihood, or −inf where the prior rules a point out."""
    allowed = (points.violation == 0) & (points.log_prior > -np.inf)
    return jnp.where(allowed, points.log_likelihood, -np.inf)


@jit
def _ranked(points: Point, floor: Array) -> tuple[Point, Int[Array, ""]]:
    """The points, the likeliest first, and how many reach the floor."""
    return points.take(jnp.argsort(-merit(points))), (merit(points) >= floor).sum()


def _round_rows(state: _Descending) -> Int[Array, " descents"]:
    count = len(state.points.position)
    return (DESCENTS * state.rounds + jnp.arange(min(DESCENTS, count))) % count


@jit
def _next_starts(state: _Descending) -> Float[Array, "descents d"]:
    return state.points.position[_round_rows(state)]


@jit
def _with_ends(state: _Descending, ends: Point, floor: Array) -> _Descending:
    rows = _round_rows(state)
    points = jax.tree.map(lambda leaf, end: leaf.at[rows].set(end), state.points, ends)
    return _Descending(points, state.rounds + 1, (merit(points) >= floor).sum())


def _run_swarms(
    density: Density, search: PSO, starts: Point, floor: Any, key: PRNGKeyArray
) -> Swarm:
    """Fly until a particle reaches the floor, or the best has stopped rising."""

    def iterate(state: _Flying) -> _Flying:
        values = _merit(density.points(_free(state.swarm.position)))
        return _judged(state, search.fly(state.swarm, values, key), floor, search.iterations)

    swarm = search.start(*_in_cube(starts))
    first = _Flying(swarm, np.array(-np.inf, swarm.best.dtype), np.int32(0), np.True_)
    return while_loop(lambda state: state.goes_on, iterate, first).swarm


_merit = jit(merit)


@jit
def _in_cube(points: Point) -> tuple[Float[Array, "n d"], Float[Array, " n"]]:
    return jax.nn.sigmoid(points.position), merit(points)


@jit
def _free(cube: Float[Array, "swarms particles d"]) -> Float[Array, "n d"]:
    return jax.scipy.special.logit(cube.reshape(-1, cube.shape[-1]))


@jit
def _judged(state: _Flying, swarm: Swarm, floor: Array, iterations: Array) -> _Flying:
    best = swarm.best_value.max()
    rose = best > (1 - LEAST_PROGRESS) * state.record
    waited = jnp.where(rose, 0, state.waited + 1)
    goes_on = (best < floor) & (waited < PATIENCE) & (swarm.iteration < iterations)
    return _Flying(swarm, jnp.where(rose, best, state.record), waited, goes_on)


class Ascent(eqx.Module):
    """The log-likelihood itself, compressed so that L-BFGS-B copes far out, behind a soft wall."""

    density: Density

    def __call__(self, cube: Float[Array, " free"]) -> Float[Array, ""]:
        point = self.density.point(jnp.log(cube) - jnp.log1p(-cube))
        return -jnp.log1p(-point.log_likelihood) - (point.violation / WALL) ** 2


def find_support(
    posterior: Posterior, search: PSO, floor: float, rng: np.random.Generator
) -> tuple[Point, int]:
    """Allowed points, the likeliest first, and the iterations spent."""
    with progress("Searching", None):
        found, iterations = jax.device_get(search_support(posterior, search, floor, next_key(rng)))
    if found.log_likelihood[0] < floor and search.polish:
        leaders = expit(found.position[: search.swarms])
        summits = polish(Ascent(posterior), leaders, search.polish)
        # A summit may lie just past a constraint, so the way there is tried as well.
        way = 1 - np.append(0, np.geomspace(1e-4, 0.5, 15))[:, None, None]
        found = found.join(
            posterior.points(to_free(np.vstack(leaders + way * (summits - leaders))))
        )
    order = np.argsort(-found.log_likelihood, kind="stable")
    order = order[((found.log_prior > -np.inf) & posterior.allows(found.position))[order]]
    order = order[found.violation[order] == 0]
    if not len(order):
        raise InputError(
            "The constraints hold only by less than single precision can tell. State the "
            "parameters as differences from a nominal value."
        )
    return found.take(order), int(iterations)


def chain_starts(found: Point) -> Float[np.ndarray, "starts free"]:
    """Well separated points among the likeliest."""
    likely = found.position[found.log_likelihood >= found.log_likelihood[0] - START_RANGE]
    return likely[farthest_first(expit(likely), STARTS)]
