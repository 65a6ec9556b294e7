"""The neural-adjoint method: gradient descent through a plain surrogate, from many starts."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

WIDTHS = (256, 256, 256)
STARTS = 2048
DESCENT_STEPS = 300


def _descend(loss, start, rate, steps, decay=0.0):
    """Adam on `loss(values, step)`, at a rate that falls to 0."""
    optimiser = optax.adamw(optax.cosine_decay_schedule(rate, steps), weight_decay=decay)

    def step(index, state):
        values, moments = state
        updates, moments = optimiser.update(jax.grad(loss)(values, index), moments, values)
        return optax.apply_updates(values, updates), moments

    return jax.lax.fori_loop(0, steps, step, (start, optimiser.init(start)))[0]


def neural_adjoint(data, steps=12_000):
    """Train on the runs. Returns a function from a target to the `n` best of its descents."""
    designs = data.designs.to_numpy(float)
    low, span = designs.min(0), np.ptp(designs, axis=0)
    centre, scale = data.responses.mean(0), data.responses.var(0).mean() ** 0.5
    x, y = (
        jnp.asarray(2 * (designs - low) / span - 1),
        jnp.asarray((data.responses - centre) / scale),
    )
    rngs, sizes = nnx.Rngs(0), pairwise((x.shape[1], *WIDTHS, y.shape[1]))
    layers = [part for size in sizes for part in (nnx.Linear(*size, rngs=rngs), nnx.silu)]
    structure, weights = nnx.split(nnx.Sequential(*layers[:-1]))

    def misfit(weights, step):
        rows = jax.random.randint(jax.random.fold_in(jax.random.key(0), step), (64,), 0, len(x))
        return ((nnx.merge(structure, weights)(x[rows]) - y[rows]) ** 2).mean()

    weights = jax.jit(lambda start: _descend(misfit, start, 6e-3, steps, 0.05))(weights)

    @jax.jit
    def search(weights, wanted, starts):
        def gaps(points):
            return nnx.merge(structure, weights)(points) - wanted

        def loss(points, _):
            # The method's boundary loss keeps the designs within the runs' ranges.
            return (gaps(points) ** 2).mean(1).sum() + nnx.relu(abs(points) - 1).sum()

        points = _descend(loss, starts, 0.1, DESCENT_STEPS).clip(-1, 1)
        return points[abs(gaps(points)).max(1).argsort()]

    def design(target, n, seed):
        starts = np.random.default_rng(seed).uniform(-1, 1, (STARTS, len(low)))
        points = search(weights, (target.curve - centre) / scale, starts)
        return low + span * (np.asarray(points[:n]) + 1) / 2

    return design
