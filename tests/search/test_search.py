import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import guidejax as gj
from guidejax.search.gauss_newton import gauss_newton
from guidejax.search.polish import polish


class Bowl(eqx.Module):
    top: np.ndarray
    wall: float = 2.0

    def __call__(self, x):
        return jnp.where(x[0] < self.wall, -((x - self.top) ** 2).sum(), -jnp.inf)


STARTS = np.random.default_rng(0).random((320, 3))


def test_every_swarm_finds_the_allowed_maximum():
    search, key = gj.PSO(), jax.random.key(0)
    values = jax.jit(jax.vmap(lambda x: Bowl(np.array([0.9, 0.3, 1.5]), 0.5)(x)))
    swarms = search.start(STARTS, np.asarray(values(STARTS)))
    for _ in range(search.iterations):
        swarms = search.fly(swarms, np.asarray(values(swarms.position.reshape(-1, 3))), key)
    leaders = swarms.best[np.arange(4), swarms.best_value.argmax(1)]
    np.testing.assert_allclose(leaders, np.tile([0.5, 0.3, 1], (4, 1)), atol=0.02)
    assert (leaders[:, 0] < 0.5).all()


def test_the_polish_stops_at_the_bounds():
    found = polish(Bowl(np.array([0.2, -1, 1.5])), STARTS[:2], 20)
    np.testing.assert_allclose(found, [[0.2, 0, 1]] * 2, atol=1e-3)


def test_gauss_newton_finds_a_curved_valleys_end_and_stops_at_a_constraint():
    def linearise(positions, limit):
        a, b = np.asarray(positions).T
        residuals = np.stack([100 * (b - a**2), 10 * (1 - a)], axis=1)
        jacobian = np.moveaxis([[-200 * a, 100 + 0 * a], [-10 + 0 * a, 0 * a]], -1, 0)
        return residuals, jacobian, np.maximum(a - limit, 0), np.outer(a > limit, [1.0, 0])

    starts = STARTS[:8, :2] - 0.5
    free = gauss_newton(lambda positions: linearise(positions, 9), starts)
    np.testing.assert_allclose(np.median(free, axis=0), [1, 1], atol=1e-3)
    held = np.asarray(gauss_newton(lambda positions: linearise(positions, 0.6), starts))
    assert (held[:, 0] <= 0.6).all()
    np.testing.assert_allclose(np.median(held, axis=0), [0.6, 0.36], atol=0.02)
