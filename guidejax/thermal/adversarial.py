"""One step of the conditional WGAN-GP, as a pure function of its state.

The critic D minimises D(fake) − D(real) + λ (|∇D| − 1)², with the gradient taken between the two.
The generator minimises −D(fake), plus a weight times the error of its images by FEM.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Float, Int

from guidejax.runtime.compiling import jit
from guidejax.thermal.conditions import Condition
from guidejax.thermal.conjugate_gradients import Stopping
from guidejax.thermal.critic import Critic
from guidejax.thermal.fields import field_properties
from guidejax.thermal.generators import Architecture, Generator, Layout
from guidejax.thermal.mapping import map_images

BATCH = 32
CRITIC_STEPS = 3  # For each step of the generator.
GRADIENT_PENALTY = 10.0  # λ.
# By dimensions, how many of each generator batch also go through the solver, at a loose tolerance.
SOLVED_A_BATCH = {2: 12, 3: 3}
LOOSE_STOPPING = Stopping(tolerance=2e-3, max_iterations=60)
# Errors are relative to the wanted conductivity, or to this if it is lower.
LEAST_ERROR_SCALE = 0.3
# An error of 0.005 in porosity counts as much as one of 1% in conductivity.
POROSITY_WEIGHT = 2.0
# The loss is rounded off below this error, which is about the pixels' own noise.
SMOOTHED_ERROR = 0.01
# The learning rate rises over the first steps, and falls as a cosine to this share of its peak.
PEAK_RATE, WARM_UP_STEPS, FINAL_RATE_SHARE = 1.5e-3, 20, 0.03
# The generator that is kept is an average over about this share of the steps so far.
AVERAGED_SHARE = 0.04

_WARM_UP = optax.linear_schedule(1 / WARM_UP_STEPS, 1, WARM_UP_STEPS - 1)
# It runs on the share of the steps that are done, so that one compiled step serves any length.
_RATE_BY_SHARE_DONE = optax.cosine_decay_schedule(PEAK_RATE, 1, alpha=FINAL_RATE_SHARE)
_ADAM = optax.flatten(
    optax.chain(
        # A rare tight packing has a huge gradient; clipping gives every batch the same say.
        optax.clip_by_global_norm(1.0),
        # Each network's goal moves with the other, so momentum is kept short.
        optax.scale_by_adam(b1=0.5, b2=0.99),
    )
)


class Examples(NamedTuple):
    """Real fields, each with the condition that it answers and its measured conductivities."""

    fields: Float[Array, "n *sides"]
    conditions: Condition
    conductivity: Float[Array, "n d"]


class State(NamedTuple):
    """All that a checkpoint needs. `average` is the generator that is kept."""

    generator: Generator
    average: Generator
    critic: Critic
    generator_moments: Any
    critic_moments: Any
    step: Int[Array, ""]


@partial(jit, static_argnums=1)
def initial_state(key: Array, architecture: Architecture) -> State:
    """Untrained networks."""
    rngs = nnx.Rngs(key)
    generator, critic = architecture.generator(rngs), Critic(architecture, rngs)
    moments = _ADAM.init(generator), _ADAM.init(critic)
    return State(generator, generator, critic, *moments, jnp.int32(0))


@partial(jit, static_argnames="physics")
def train_step(
    state: State,
    examples: Examples,
    cumulative_chances: Float[Array, " n"],
    key: Array,
    steps: int,
    physics: float,
) -> State:
    """Update the critic a few times and the generator once. Randomness follows `state.step`."""
    real_key, noise_key, mix_key = jax.random.split(jax.random.fold_in(key, state.step), 3)
    shape, dtype = (CRITIC_STEPS + 1, BATCH), examples.fields.dtype
    batches = _sample(real_key, examples, cumulative_chances, shape)
    noise = jax.random.normal(noise_key, (*shape, state.generator.noise_size), dtype)
    rate = (_WARM_UP(state.step) * _RATE_BY_SHARE_DONE(state.step / steps)).astype(dtype)

    def update_critic(carry: tuple[Critic, Any], inputs: tuple[Any, ...]) -> tuple[Any, None]:
        batch, noise, mix = inputs
        fake = _fields(jax.vmap(state.generator)(noise, batch.conditions), batch)
        return _descend(*carry, jax.grad(_critic_loss)(carry[0], batch, fake, mix), rate), None

    # The first batch is the generator's, and the others are the critic's.
    mix = jax.random.uniform(mix_key, (CRITIC_STEPS, BATCH), dtype)
    (critic, critic_moments), _ = jax.lax.scan(
        update_critic,
        (state.critic, state.critic_moments),
        (_rows(batches, slice(1, None)), noise[1:], mix),
    )
    gradient = jax.grad(_generator_loss)(
        state.generator, critic, noise[0], _rows(batches, 0), physics
    )
    generator, moments = _descend(state.generator, state.generator_moments, gradient, rate)
    averaged_steps = jnp.maximum(AVERAGED_SHARE * state.step, 1)
    average = optax.incremental_update(generator, state.average, 1 / averaged_steps)
    return State(generator, average, critic, moments, critic_moments, state.step + 1)


def _rows(tree: Any, rows: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def _sample(key: Array, examples: Examples, cumulative: Array, shape: tuple[int, int]) -> Examples:
    """Draw by the examples' chances, and mirror at random, which leaves conductivities alone.

    Half of the conditions leave the porosity free, so that one generator learns both kinds.
    """
    row_key, mirror_key, porosity_key = jax.random.split(key, 3)
    rows = jnp.searchsorted(cumulative[:-1], jax.random.uniform(row_key, shape))
    fields, conditions, conductivity = _rows(examples, rows)
    dimensions = conductivity.shape[-1]
    mirrors = jax.random.bernoulli(mirror_key, shape=(dimensions, *shape, *(1,) * dimensions))
    for axis, is_mirrored in enumerate(mirrors):
        fields = jnp.where(is_mirrored, jnp.flip(fields, axis - dimensions), fields)
    porosity = conditions.porosity * jax.random.bernoulli(porosity_key, shape=shape)
    return Examples(fields, conditions._replace(porosity=porosity), conductivity)


def _fields(layouts: Layout, like: Examples) -> Array:
    """The layouts' fields, at the resolution of the real ones."""
    return jax.vmap(lambda layout: layout.field(like.fields.shape[-1]))(layouts)


def _critic_loss(critic: Critic, real: Examples, fake: Array, mix: Array) -> Array:
    """The Wasserstein loss, with the gradient penalty at random mixtures of real and fake."""
    scores = jax.vmap(jax.vmap(critic), (0, None))(jnp.stack([fake, real.fields]), real.conditions)
    real_share = jnp.expand_dims(mix, range(1, fake.ndim))
    between = real_share * real.fields + (1 - real_share) * fake
    gradients = jax.vmap(jax.grad(critic))(between, real.conditions).reshape(BATCH, -1)
    penalty = (jnp.sqrt(jnp.sum(gradients**2, 1) + 1e-12) - 1) ** 2
    return jnp.mean(scores[0] - scores[1] + GRADIENT_PENALTY * penalty)


def _generator_loss(
    generator: Generator, critic: Critic, noise: Array, real: Examples, physics: float
) -> Array:
    """Minus the critic's score, plus `physics` times the solver's error."""
    layouts = jax.vmap(generator)(noise, real.conditions)
    realism = jax.vmap(critic)(_fields(layouts, real), real.conditions).mean()
    if physics == 0:
        return -realism
    # Each solve is differentiated on its own and enters as a linear term, so that a batch of
    # full-size intermediates is never held.
    count = SOLVED_A_BATCH[real.conditions.dimensions]
    solved = _rows((layouts, real.conditions, real.conductivity), slice(count))
    gradients = map_images(lambda one: jax.grad(_solver_error)(*one), jax.lax.stop_gradient(solved))
    return physics * optax.tree.vdot(gradients, solved[0]) / count - realism


def _solver_error(
    layout: Layout, condition: Condition, wanted: Float[Array, " d"]
) -> Float[Array, ""]:
    """The size of the error in the conductivities, and in the porosity if that was asked for."""
    found = field_properties(layout.field(), condition.pore_conductivity, LOOSE_STOPPING)
    errors = (found[:-1] - wanted) / jnp.maximum(wanted, LEAST_ERROR_SCALE)
    in_porosity = POROSITY_WEIGHT * (condition.porosity > 0) * (found[-1] - condition.porosity)
    return jnp.sqrt(jnp.sum(errors**2) + in_porosity**2 + SMOOTHED_ERROR**2)


def _descend(network: Any, moments: Any, gradient: Any, rate: Array) -> tuple[Any, Any]:
    """One step of Adam: the new network and the new moments."""
    direction, moments = _ADAM.update(gradient, moments)
    return optax.tree.add_scale(network, -rate, direction), moments
