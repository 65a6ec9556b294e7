"""Each kind of derived quantity, as a spec states it and as plain NumPy works it out."""

import jax.numpy as jnp
import numpy as np
from scipy.stats import qmc

import guidejax as gj
from benchmarks.jobs import STROKE, crush
from benchmarks.simulators import resonances

DETUNING = np.linspace(0, 1, 101)


def resonator(designs, rng):
    """Two moving peaks, and the drive that they take. One specimen's luck moves both."""
    designs = np.asarray(designs, float)
    luck, drift = rng.normal(size=(2, len(designs), 1))
    gain = resonances(designs + 0.015 * drift * [1, 1, 0, 0, 0], DETUNING) * (1 + 0.03 * luck)
    drive = (1 + designs[:, 0] * designs[:, 4] + designs[:, 3]) * (1 + 0.025 * luck[:, 0])
    noise = rng.normal(size=(len(designs), len(DETUNING) + 1))
    return {"gain": gain + 0.004 * noise[:, 1:], "drive": drive + 0.01 * noise[:, 0]}


def resonator_runs(seed, runs=300):
    rng = np.random.default_rng(seed)
    designs = qmc.LatinHypercube(5, rng=rng).random(runs)
    return gj.Dataset(designs, resonator(designs, rng), DETUNING)


def centroid(responses, _):
    return jnp.sum(DETUNING * responses["gain"] ** 2) / jnp.sum(responses["gain"] ** 2)


def efficiency(responses, _):
    return responses["F"].mean() / responses["F"].max()


def _mean(values, x):
    return np.trapezoid(values, x) / np.ptp(x)


SIMULATE = {"resonator": resonator, "tube": crush}
# For each kind: the statement, and its value from a batch of curves c and of numbers n.
KINDS = {
    "resonator": {
        "max": ("max(gain)", lambda c, n: c.max(1)),
        "min": ("min(gain[0.45:0.55])", lambda c, n: c[:, 45:56].min(1)),
        "mean": ("mean(gain[0.2:0.4])", lambda c, n: _mean(c[:, 20:41], DETUNING[20:41])),
        "ptp": ("ptp(gain[0.5:])", lambda c, n: np.ptp(c[:, 50:], axis=1)),
        "integral": ("integral(gain)", lambda c, n: np.trapezoid(c, DETUNING)),
        "at": ("at(gain, 0.305)", lambda c, n: c[:, 30:32].mean(1)),
        "peak position": ("argmax(gain[0.54:])", lambda c, n: DETUNING[54 + c[:, 54:].argmax(1)]),
        "ratio of two responses": ("max(gain) / drive", lambda c, n: c.max(1) / n),
        "function": (centroid, lambda c, n: c**2 @ DETUNING / (c**2).sum(1)),
    },
    "tube": {
        "max": ("max(F)", lambda c, n: c.max(1)),
        "min": ("min(F[14:])", lambda c, n: c[:, 7:].min(1)),
        "mean": ("mean(F[10:40])", lambda c, n: _mean(c[:, 5:21], STROKE[5:21])),
        "ptp": ("ptp(F[20:])", lambda c, n: np.ptp(c[:, 10:], axis=1)),
        "integral": ("integral(F)", lambda c, n: np.trapezoid(c, STROKE)),
        "at": ("at(F, 15)", lambda c, n: c[:, 7:9].mean(1)),
        "peak position": ("argmax(F[12:32])", lambda c, n: STROKE[6 + c[:, 6:17].argmax(1)]),
        "ratio of two responses": (
            "integral(F) / mass_g",
            lambda c, n: np.trapezoid(c, STROKE) / n,
        ),
        "function": (efficiency, lambda c, n: c.mean(1) / c.max(1)),
    },
}
