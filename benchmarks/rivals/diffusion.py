"""A conditional denoising diffusion model over designs, in Flax."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from guidejax import nacre

LEVELS, WIDTH, BATCH, STRESS = 100, 192, 128, 150.0
_SIGNAL = np.cos((np.arange(LEVELS + 1) / (LEVELS + 1) + 0.008) / 1.008 * np.pi / 2) ** 2
SIGNAL = jnp.asarray(_SIGNAL / _SIGNAL[0])


class Denoiser(nnx.Module):
    """Residual blocks, each shifted by an embedding of the noise level and the known curve."""

    def __init__(self, rngs):
        self.condition = nnx.Sequential(
            nnx.Linear(216, WIDTH, rngs=rngs), nnx.silu, nnx.Linear(WIDTH, WIDTH, rngs=rngs)
        )
        self.first, self.last = nnx.Linear(10, WIDTH, rngs=rngs), nnx.Linear(WIDTH, 10, rngs=rngs)
        self.blocks = nnx.List([nnx.Linear(WIDTH, WIDTH, rngs=rngs) for _ in range(4)])

    def __call__(self, noisy, level, curve, known):
        clock = jnp.cos(jnp.pi * level[:, None] / LEVELS * jnp.arange(1, 17))
        shift = self.condition(jnp.concatenate([clock, known * curve / STRESS, known], axis=1))
        state = self.first(noisy)
        for block in self.blocks:
            state += block(nnx.silu(state + shift))
        return self.last(nnx.silu(state))


def diffusion(runs, steps=15_000):
    """Train on the runs. Some curves are cut short, as the stiff and soft targets are."""
    mean, std = runs.designs.mean().to_numpy(), runs.designs.std().to_numpy()
    designs, curves = (
        jnp.asarray((runs.designs.to_numpy() - mean) / std),
        jnp.asarray(runs.responses),
    )
    graph, weights = nnx.split(Denoiser(nnx.Rngs(0)))
    optimiser = optax.adamw(
        optax.warmup_cosine_decay_schedule(0, 2e-3, steps // 20, steps), weight_decay=0.05
    )

    def loss(weights, key):
        pick, when, cut, noising = jax.random.split(key, 4)
        rows = jax.random.randint(pick, (BATCH,), 0, len(designs))
        level = jax.random.randint(when, (BATCH,), 1, LEVELS + 1)
        length = jax.random.randint(cut, (BATCH, 1), 4, 80)
        known = ((jnp.arange(100) < length) | (length >= 16)).astype(float)
        noise, signal = jax.random.normal(noising, (BATCH, 10)), SIGNAL[level, None]
        noisy = signal**0.5 * designs[rows] + (1 - signal) ** 0.5 * noise
        return ((nnx.merge(graph, weights)(noisy, level, curves[rows], known) - noise) ** 2).mean()

    def learn(state, key):
        updates, moments = optimiser.update(jax.grad(loss)(state[0], key), state[1], state[0])
        return (optax.apply_updates(state[0], updates), moments), None

    keys = jax.random.split(jax.random.key(0), steps)
    (weights, _), _ = jax.lax.scan(learn, (weights, optimiser.init(weights)), keys)

    @jax.jit
    def sample(weights, curve, known, noises):
        def denoise(noisy, step):
            level, noise = step
            now, before = SIGNAL[level], SIGNAL[level - 1]
            guess = nnx.merge(graph, weights)(noisy, jnp.full(len(noisy), level), curve, known)
            clean = jnp.clip((noisy - (1 - now) ** 0.5 * guess) / now**0.5, -6, 6)
            beta = 1 - now / before
            centre = before**0.5 * beta * clean + (1 - beta) ** 0.5 * (1 - before) * noisy
            return centre / (1 - now) + (beta * (1 - before) / (1 - now)) ** 0.5 * noise, None

        return jax.lax.scan(denoise, noises[0], (jnp.arange(LEVELS, 0, -1), noises[1:]))[0]

    def design(target, space, n, seed):
        curve = np.interp(nacre.STRAIN, target.grid, target.curve)
        given = (
            np.tile(row, (2 * n, 1)) for row in (curve, 1.0 * (target.grid[-1] >= nacre.STRAIN))
        )
        noises = jax.random.normal(jax.random.key(seed), (LEVELS + 1, 2 * n, 10))
        return mean + std * np.asarray(sample(weights, *given, noises))

    return design
