"""Moving a generator's inputs along the solver's gradient until its image meets a request."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from guidejax.thermal.conditions import Condition
from guidejax.thermal.fem import map_solves
from guidejax.thermal.fields import field_properties
from guidejax.thermal.generators import Generator, lay_out
from guidejax.thermal.measurement import TOLERANCE

MAX_STEPS = 20
# A unit step moves the noise by one standard deviation, and the log odds of a conductivity or of
# the porosity by this.
LOG_ODDS_UNIT = 0.5
# The trust region's first radius, and its factors after a step that helped and one that did not.
FIRST_RADIUS, WIDENING, NARROWING = 0.5, 1.5, 0.4
LEAST_RADIUS = 2e-3  # A shorter step moves hardly a pixel.
# The dampings from which the least that keeps a step inside the trust region is taken.
_DAMPINGS = tuple(2.0**power for power in range(-10, 31))

Inputs = tuple[Float[Array, " noise"], Condition]
Move = Float[Array, " unknowns"]


class Goal(NamedTuple):
    """The conductivities, then the porosity, must come within `slack` of `lower` to `upper`."""

    lower: Float[Array, " equations"]
    upper: Float[Array, " equations"]
    slack: Float[Array, " equations"]


class _Point(NamedTuple):
    move: Move
    residuals: Float[Array, " equations"]  # In units of the slack.
    jacobian: Float[Array, "equations unknowns"]


class _Search(NamedTuple):
    best: _Point
    radius: Float[Array, ""]
    steps: Int[Array, ""]


def refine(batch: Inputs, generator: Generator, goal: Goal) -> Inputs:
    """Levenberg–Marquardt on each row, until it meets the goal or the steps run out.

    There are few equations and many unknowns. Each step is the shortest that solves them, so the
    image keeps its character.
    """
    return map_solves(lambda start: _refine_one(start, generator, goal), batch)


def _refine_one(start: Inputs, generator: Generator, goal: Goal) -> Inputs:
    def residuals(move: Move) -> Float[Array, " equations"]:
        noise, condition = _moved(start, move)
        field = lay_out(generator, noise, condition).field()
        found = field_properties(field, condition.pore_conductivity, TOLERANCE)
        outside = found - jax.lax.stop_gradient(jnp.clip(found, goal.lower, goal.upper))
        is_inside = (goal.lower < found) & (found < goal.upper)
        return jnp.where(is_inside, 0, outside / goal.slack)

    def step(search: _Search) -> _Search:
        change = _step_within(search.best, search.radius)
        values, pull_back = jax.vjp(residuals, search.best.move + change)
        jacobian = jax.lax.map(pull_back, jnp.eye(len(values), dtype=values.dtype))[0]
        tried = _Point(search.best.move + change, values, jacobian)
        is_first = search.steps == 0
        helped = is_first | (jnp.sum(values**2) < jnp.sum(search.best.residuals**2))
        best = jax.tree.map(lambda new, old: jnp.where(helped, new, old), tried, search.best)
        radius = jnp.where(helped, WIDENING * search.radius, NARROWING * jnp.linalg.norm(change))
        return _Search(best, radius, search.steps + 1)

    def is_unfinished(search: _Search) -> Array:
        is_met = (search.steps > 0) & (jnp.abs(search.best.residuals).max() <= 1)
        return ~is_met & (search.steps < MAX_STEPS) & (search.radius > LEAST_RADIUS)

    # With no Jacobian yet, the first step is 0 and measures the start. So the solver compiles once.
    blank = jnp.zeros((len(goal.slack), len(goal.slack) + len(start[0])), start[0].dtype)
    radius = jnp.asarray(FIRST_RADIUS, blank.dtype)
    search = _Search(_Point(blank[0], blank[:, 0], blank), radius, jnp.int32(0))
    return _moved(start, jax.lax.while_loop(is_unfinished, step, search).best.move)


def _moved(start: Inputs, move: Move) -> Inputs:
    """The inputs after a move of the conductivities, the porosity and the noise, in that order."""
    noise, condition = start
    shares = jnp.append(condition.empty, condition.porosity)
    # A free porosity is 0, and stays so.
    weighted = shares * jnp.exp(LOG_ODDS_UNIT * move[: len(shares)])
    moved = weighted / (1 - shares + weighted)
    return noise + move[len(shares) :], condition._replace(empty=moved[:-1], porosity=moved[-1])


def _step_within(point: _Point, radius: Float[Array, ""]) -> Move:
    """−Jᵀ (J Jᵀ + λ I)⁻¹ r, for the least damping λ that keeps it within the radius."""
    eigenvalues, vectors = jnp.linalg.eigh(point.jacobian @ point.jacobian.T)
    eigenvalues = jnp.maximum(eigenvalues, 0)
    dampings = jnp.array(_DAMPINGS, eigenvalues.dtype)[:, None]
    steps = -((point.residuals @ vectors) / (eigenvalues + dampings)) @ vectors.T @ point.jacobian
    return steps[jnp.argmax(jnp.linalg.norm(steps, axis=1) <= radius)]
