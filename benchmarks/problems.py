"""Analytic problems of any size."""

import jax.numpy as jnp
import numpy as np

import guidejax as gj


def oscillator_runs(n, parameters=3, points=40, seed=0):
    """Damped oscillations, whose amplitude, decay and frequency are mixes of the parameters."""
    designs = np.random.default_rng(seed).random((n, parameters))
    mixing = np.linalg.qr(np.random.default_rng(0).normal(size=(parameters, 3)))[0]
    amplitude, decay, frequency = ((designs - 0.5) @ mixing).T[..., None]
    time = np.linspace(0, 1, points)
    curves = np.exp(amplitude - (1.5 + decay) * time) * np.cos((7 + 3 * frequency) * time)
    return gj.Dataset(designs, curves, time)


def ridge_model(dimension, points=100):
    """A curve of eight modes, each a nonlinear function of all parameters, with a smooth error."""
    grid = np.linspace(0, 1, points)
    order = np.arange(1, 9)[:, None]
    modes = np.sin(np.pi * order * grid) / order
    mixing = np.random.default_rng(0).normal(size=(2, 8, dimension)) * (3 / dimension) ** 0.5
    kernel = np.exp(-0.5 * ((grid[:, None] - grid) / 0.15) ** 2) + 0.01 * np.eye(points)

    def curve(x):
        first, second = mixing @ (x - 0.5)
        return (jnp.tanh(first) + 0.5 * second**2) @ modes, 0.015**2 * kernel

    space = gj.Space({f"x{index}": (0, 1) for index in range(dimension)})
    return gj.Model.from_function(curve, space, grid)
