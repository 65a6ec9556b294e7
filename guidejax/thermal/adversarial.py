"""One step of the conditional WGAN-GP, as a pure function of its state."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Float, Int

from guidejax.runtime.compiling import jit
from guidejax.thermal.critic import Critic
from guidejax.thermal.fields import field_conductivity
from guidejax.thermal.generators import Generator, Layout, build_generator
from guidejax.thermal.layers import Condition
from guidejax.thermal.measurement import map_solves

BATCH = 32
CRITIC_STEPS = 3
PENALTY = 10.0
# Of each generator batch, this many images also go through the solver, at a loose tolerance.
SOLVED = 12
SOLVER_LIMITS = 2e-3, 60
LEARNING_RATE = 1.5e-3
AVERAGED_SHARE = 0.04

# A rare tight packing has a huge gradient; clipping gives every batch the same say.
_ADAM = optax.flatten(optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(0.5, 0.99)))


class Examples(NamedTuple):
    """The real fields, their conductivities and the running total of their chances."""

    fields: Float[Array, "n size size"]
    conductivity: Float[Array, "n 2"]
    cumulative: Float[Array, " n"]


class State(NamedTuple):
    """All that a checkpoint needs. `average` is the generator that is kept."""

    generator: Generator
    average: Generator
    critic: Critic
    generator_moments: Any
    critic_moments: Any
    step: Int[Array, ""]


@partial(jit, static_argnums=(1, 2))
def initial_state(key: Array, pores: int | None, resolution: int) -> State:
    """Untrained networks."""
    rngs = nnx.Rngs(key)
    generator, critic = build_generator(pores, resolution, rngs), Critic(resolution, rngs)
    moments = _ADAM.init(generator), _ADAM.init(critic)
    return State(generator, generator, critic, *moments, jnp.int32(0))


@partial(jit, static_argnames="physics")
def train_step(state: State, examples: Examples, key: Array, steps: int, physics: float) -> State:
    """Update the critic a few times and the generator once. Randomness follows `state.step`."""
    real_key, noise_key, mix_key = jax.random.split(jax.random.fold_in(key, state.step), 3)
    shape = CRITIC_STEPS + 1, BATCH
    real, condition = _sample(real_key, examples, shape)
    noise = jax.random.normal(noise_key, (*shape, state.generator.noise_size), real.dtype)
    resolution = real.shape[-1]
    rate = LEARNING_RATE * optax.cosine_decay_schedule(1, 1, alpha=0.03)(state.step / steps)
    rate = (rate * jnp.minimum((state.step + 1) / 20, 1)).astype(real.dtype)

    def draw(noise: Array, condition: Condition) -> Array:
        return state.generator(noise, condition).field(resolution)

    def update_critic(carry: tuple[Critic, Any], batch: tuple[Array, ...]) -> tuple[Any, None]:
        return _descend(*carry, jax.grad(_critic_loss)(carry[0], *batch), rate), None

    fake = jax.vmap(jax.vmap(draw))(noise[1:], condition[1:])
    mix = jax.random.uniform(mix_key, (CRITIC_STEPS, BATCH, 1, 1), real.dtype)
    (critic, critic_moments), _ = jax.lax.scan(
        update_critic, (state.critic, state.critic_moments), (real[1:], fake, condition[1:], mix)
    )
    gradient = jax.grad(_generator_loss)(
        state.generator, critic, noise[0], condition[0], resolution, physics
    )
    generator, moments = _descend(state.generator, state.generator_moments, gradient, rate)
    memory = jnp.maximum(AVERAGED_SHARE * state.step, 1)
    average = optax.incremental_update(generator, state.average, 1 / memory)
    return State(generator, average, critic, moments, critic_moments, state.step + 1)


def _sample(key: Array, examples: Examples, shape: tuple[int, int]) -> tuple[Array, Array]:
    """Draw by the examples' chances, and mirror at random, which leaves kx and ky alone."""
    row_key, mirror_key = jax.random.split(key)
    rows = jnp.searchsorted(examples.cumulative[:-1], jax.random.uniform(row_key, shape))
    fields = examples.fields[rows]
    for axis, mirrored in enumerate(jax.random.bernoulli(mirror_key, shape=(2, *shape, 1, 1))):
        fields = jnp.where(mirrored, jnp.flip(fields, axis - 2), fields)
    return fields, examples.conductivity[rows]


def _critic_loss(critic: Critic, real: Array, fake: Array, condition: Array, mix: Array) -> Array:
    scores = jax.vmap(jax.vmap(critic), (0, None))(jnp.stack([fake, real]), condition)
    slope = jax.vmap(jax.grad(critic))(mix * real + (1 - mix) * fake, condition)
    penalty = (jnp.sqrt(jnp.sum(slope**2, (1, 2)) + 1e-12) - 1) ** 2
    return jnp.mean(scores[0] - scores[1] + PENALTY * penalty)


def _generator_loss(
    generator: Generator,
    critic: Critic,
    noise: Array,
    condition: Array,
    resolution: int,
    physics: float,
) -> Array:
    layouts = jax.vmap(generator)(noise, condition)
    fields = jax.vmap(lambda layout: layout.field(resolution))(layouts)
    realism = jax.vmap(critic)(fields, condition).mean()
    if physics == 0:
        return -realism
    # Each solve is differentiated on its own and enters as a linear term, so that a batch of
    # full-size intermediates is never held.
    solved, wanted = jax.tree.map(lambda leaf: leaf[:SOLVED], (layouts, condition))
    slopes = map_solves(
        lambda item: jax.grad(_mismatch)(*item), jax.lax.stop_gradient((solved, wanted))
    )
    return physics * optax.tree.vdot(slopes, solved) / SOLVED - realism


def _mismatch(layout: Layout, wanted: Condition) -> Float[Array, ""]:
    """The relative error in conductivity, rounded off below 1%."""
    error = (field_conductivity(layout.field(), *SOLVER_LIMITS) - wanted) / jnp.maximum(wanted, 0.3)
    return jnp.sqrt(jnp.sum(error**2) + 0.01**2)


def _descend(network: Any, moments: Any, gradient: Any, rate: Array) -> tuple[Any, Any]:
    direction, moments = _ADAM.update(gradient, moments)
    return optax.tree.add_scale(network, -rate, direction), moments
