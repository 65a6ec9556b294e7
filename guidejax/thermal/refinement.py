"""Moving a generator's inputs along the solver's gradient until its image meets a request."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from guidejax.thermal.conditions import Condition
from guidejax.thermal.fields import field_properties
from guidejax.thermal.generators import Generator, lay_out
from guidejax.thermal.mapping import map_images

MAX_STEPS = 20
# A unit step moves the noise by one standard deviation, and the log odds of a conductivity or of
# the porosity by this.
LOG_ODDS_UNIT = 0.5
# The trust region's first radius, and its factors after a step that helped and one that did not.
FIRST_RADIUS, GROWTH, SHRINKAGE = 0.5, 1.5, 0.4
LEAST_RADIUS = 2e-3  # A shorter step moves hardly a pixel.
# The dampings from which the least that keeps a step inside the trust region is taken.
DAMPINGS = tuple(2.0**power for power in range(-10, 31))

Inputs = tuple[Float[Array, " noise"], Condition]
# A change of the empty conductivities, of the porosity and of the noise, in that order.
Move = Float[Array, " unknowns"]


class Goal(NamedTuple):
    """The conductivities, then the porosity, must come within `allowance` of `lower` to `upper`."""

    lower: Float[Array, " equations"]
    upper: Float[Array, " equations"]
    allowance: Float[Array, " equations"]

    def residuals(self, properties: Float[Array, " equations"]) -> Float[Array, " equations"]:
        """How far each property lies outside its range, in units of its allowance."""
        outside = properties - jax.lax.stop_gradient(jnp.clip(properties, self.lower, self.upper))
        is_inside = (self.lower < properties) & (properties < self.upper)
        return jnp.where(is_inside, 0, outside / self.allowance)


class _Trial(NamedTuple):
    move: Move
    residuals: Float[Array, " equations"]
    jacobian: Float[Array, "equations unknowns"]


class _State(NamedTuple):
    best: _Trial
    radius: Float[Array, ""]
    steps: Int[Array, ""]


def refine(batch: Inputs, generator: Generator, goal: Goal) -> Inputs:
    """Levenberg–Marquardt on each row, until it meets the goal or the steps run out.

    There are few equations and many unknowns. Each step is the shortest that solves them, so the
    image keeps its character.
    """
    return map_images(lambda start: _refine_one(start, generator, goal), batch)


def _refine_one(start: Inputs, generator: Generator, goal: Goal) -> Inputs:
    def residuals(move: Move) -> Float[Array, " equations"]:
        noise, condition = _moved(start, move)
        field = lay_out(generator, noise, condition).field()
        return goal.residuals(field_properties(field, condition.pore_conductivity))

    def try_move(move: Move) -> _Trial:
        values, pull_back = jax.vjp(residuals, move)
        (jacobian,) = jax.lax.map(pull_back, jnp.eye(len(values), dtype=values.dtype))
        return _Trial(move, values, jacobian)

    def step(state: _State) -> _State:
        change = _step_within(state.best, state.radius)
        trial = try_move(state.best.move + change)
        is_first = state.steps == 0
        helped = is_first | (jnp.sum(trial.residuals**2) < jnp.sum(state.best.residuals**2))
        best = jax.tree.map(lambda new, old: jnp.where(helped, new, old), trial, state.best)
        radius = jnp.where(helped, GROWTH * state.radius, SHRINKAGE * jnp.linalg.norm(change))
        return _State(best, radius, state.steps + 1)

    def goes_on(state: _State) -> Bool[Array, ""]:
        is_met = (state.steps > 0) & (jnp.abs(state.best.residuals).max() <= 1)
        return ~is_met & (state.steps < MAX_STEPS) & (state.radius > LEAST_RADIUS)

    # With no Jacobian yet, the first step is 0 and measures the start. So the solver compiles once.
    noise, equations = start[0], len(goal.allowance)
    zeros = jnp.zeros((equations, equations + len(noise)), noise.dtype)
    untried = _Trial(move=zeros[0], residuals=zeros[:, 0], jacobian=zeros)
    first = _State(untried, jnp.asarray(FIRST_RADIUS, noise.dtype), jnp.int32(0))
    return _moved(start, jax.lax.while_loop(goes_on, step, first).best.move)


def _moved(start: Inputs, move: Move) -> Inputs:
    """The inputs after a move. Conductivities and porosity move in log odds, so stay in (0, 1)."""
    noise, condition = start
    shares = jnp.append(condition.empty_conductivity, condition.porosity)
    # A free porosity is 0, and stays so.
    weighted = shares * jnp.exp(LOG_ODDS_UNIT * move[: len(shares)])
    moved = weighted / (1 - shares + weighted)
    condition = condition._replace(empty_conductivity=moved[:-1], porosity=moved[-1])
    return noise + move[len(shares) :], condition


def _step_within(trial: _Trial, radius: Float[Array, ""]) -> Move:
    """−Jᵀ (J Jᵀ + λ I)⁻¹ r, for the least damping λ that keeps it within the radius."""
    eigenvalues, vectors = jnp.linalg.eigh(trial.jacobian @ trial.jacobian.T)
    eigenvalues = jnp.maximum(eigenvalues, 0)
    dampings = jnp.array(DAMPINGS, eigenvalues.dtype)[:, None]
    steps = -((trial.residuals @ vectors) / (eigenvalues + dampings)) @ vectors.T @ trial.jacobian
    return steps[jnp.argmax(jnp.linalg.norm(steps, axis=1) <= radius)]
