"""Made-up simulators of the kinds that users bring. Each takes designs in the unit cube."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

import guidejax as gj


class Simulator(NamedTuple):
    """`noise` gives the standard deviation of each design's measurement error, if it has any."""

    curves: Callable
    parameters: int
    grid: np.ndarray
    runs: int
    noise: Callable | None = None

    def __call__(self, designs, rng):
        designs = np.asarray(designs, float).reshape(-1, self.parameters)
        curves = self.curves(designs, self.grid)
        if self.noise is None:
            return curves
        return curves + self.noise(designs, rng) * np.ones_like(curves)

    def dataset(self, seed=0, runs=None):
        rng = np.random.default_rng(seed)
        designs = qmc.LatinHypercube(self.parameters, rng=rng).random(runs or self.runs)
        return gj.Dataset(designs, self(designs, rng), self.grid)


def resonances(designs, f):
    """Two narrow peaks that move."""
    a, b, c, d, e = designs.T[..., None]
    places = 0.15 + 0.3 * a + 0.08 * b * c, 0.55 + 0.3 * b + 0.05 * np.sin(3 * a)
    widths = 0.012 + 0.02 * c, 0.015 + 0.01 * d * (1 + a)
    heights = 0.5 + 0.5 * e, 0.9 - 0.4 * d
    peaks = zip(places, widths, heights, strict=True)
    return abs(0.1 * f + sum(h * w / (w + 1j * (f - p)) for p, w, h in peaks))


def chain(designs, omega):
    """The end receptance, in dB, of four masses on damped springs."""
    masses, springs = np.split(0.6 + 0.8 * designs, 2, axis=1)
    stretch = np.eye(4) - np.eye(4, k=-1)
    stiffness = stretch.T @ (springs[..., None] * stretch) * (1 + 0.06j)
    inertia = omega[:, None, None] ** 2 * (masses[:, None, :, None] * np.eye(4))
    return 20 * np.log10(abs(np.linalg.inv(stiffness[:, None] - inertia)[..., 3, 3]))


def band_pass(designs, megahertz):
    """s21, in dB, of a lossy fifth-order ladder. The cube's centre is the Chebyshev filter."""
    prototype, centre, share = (0.7563, 1.3049, 1.5773, 1.3049, 0.7563), 2e8 * np.pi, 0.42
    factors, omega = 1.25 ** (2 * designs.T[..., None] - 1), 2e6 * np.pi * megahertz
    a, b, c, d = 1, 0, 0, 1
    for index, g in enumerate(prototype):
        henry = 50 * share / (g * centre) if index % 2 else 50 * g / (share * centre)
        coil = omega * henry * factors[2 * index] * (1j + 1 / (8 * np.sqrt(megahertz)))
        capacitor = omega / (centre**2 * henry) * factors[2 * index + 1] * (1j + 1 / 500)
        if index % 2:
            shunt = 1 / coil + capacitor
            a, c = a + b * shunt, c + d * shunt
        else:
            series = coil + 1 / capacitor
            b, d = b + a * series, d + c * series
    return 20 * np.log10(abs(2 / (a + b / 50 + 50 * c + d)))


def airfoil_lift(designs, _):
    from examples.airfoil.solver import ALPHA, RANGES, lift

    low, high = np.array(list(RANGES.values())).T
    rows = low + (high - low) * designs
    return np.reshape([lift(dict(zip(RANGES, row, strict=True))) for row in rows], (-1, len(ALPHA)))


def coating(designs, nanometres):
    """The reflectance of six alternating layers on glass."""
    admittance = np.full((len(designs), len(nanometres)), 1.52 + 0j)
    for layer, share in enumerate(designs.T[..., None]):
        index = 1.38 if layer % 2 else 2.3
        phase = 2 * np.pi * (90 + 100 * share) / nanometres
        cos, sin = np.cos(phase), 1j * np.sin(phase)
        admittance = (index * sin + admittance * cos) / (cos + admittance * sin / index)
    return abs((1 - admittance) / (1 + admittance)) ** 2


def absorbance(designs, x):
    """A plasmon band that shifts and broadens, on a background of scattering."""
    a, b, c, d = designs.T[..., None]
    band = (0.4 + 0.6 * b) * np.exp(
        -(((x - 0.3 - 0.35 * a * (1 - 0.3 * c)) / (0.06 + 0.08 * c)) ** 2)
    )
    return band + (0.1 + 0.3 * d) * np.exp(-3 * x)


def ring_down(designs, t):
    """A damped oscillation on a drift."""
    a, c, w, b = designs.T[..., None]
    return (1 + a) * np.exp(-(1 + 2 * c) * t) * np.cos((5 + 4 * w) * t) + (2 * b - 1) * t


def _spectrometer_noise(designs, rng):
    return 0.02 * rng.normal(size=(len(designs), 1)) + 0.01 * rng.normal(size=(len(designs), 60))


def _growing_noise(designs, rng):
    """It grows fifteenfold with the last parameter, which does nothing else."""
    shared, own = rng.normal(size=(len(designs), 1)), rng.normal(size=(len(designs), 30))
    return 0.008 * 15 ** designs[:, -1:] * (shared + 0.4 * own)


SIMULATORS = {
    "resonances": Simulator(resonances, 5, np.linspace(0, 1, 200), 300),
    "chain": Simulator(chain, 8, np.linspace(0.2, 2.6, 150), 500),
    "filter": Simulator(band_pass, 10, np.geomspace(40, 250, 121), 600),
    "airfoil lift": Simulator(airfoil_lift, 16, np.arange(-5.0, 15.5), 500),
    "coating": Simulator(coating, 6, np.linspace(400, 900, 100), 400),
    "noisy spectra": Simulator(absorbance, 4, np.linspace(0, 1, 60), 60, _spectrometer_noise),
    "growing noise": Simulator(
        lambda designs, t: ring_down(designs[:, :4], t),
        5,
        np.linspace(0, 1, 30),
        300,
        _growing_noise,
    ),
}
