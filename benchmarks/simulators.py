"""Made-up simulators of the kinds that users bring. Each takes designs in the unit cube."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

import guidejax as gj
from benchmarks.jobs import NOMINAL, SPREAD, scattering


class Simulator(NamedTuple):
    """`tolerance` is a band that a user might ask for, and `noise` draws measurement errors."""

    curves: Callable
    parameters: int
    grid: np.ndarray
    runs: int
    tolerance: float | str = "4%"
    noise: Callable | None = None

    def __call__(self, designs, rng):
        designs = np.asarray(designs, float).reshape(-1, self.parameters)
        curves = self.curves(designs, self.grid)
        return curves if self.noise is None else curves + self.noise(designs, curves.shape, rng)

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
    parts = NOMINAL.to_numpy() * SPREAD ** (2 * designs - 1)
    return 20 * np.log10(abs(scattering(parts, megahertz)[0]))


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


def microring(designs, detuning):
    """The through port of a ring resonator: a comb of notches."""
    length, coupling, loss, tilt = designs.T[..., None]
    phase = 2 * np.pi * (2.2 + 0.5 * length) * (1 + detuning)
    through, kept = 0.6 + 0.25 * coupling, 0.7 + 0.25 * loss
    turn = kept * np.exp(1j * phase)
    return abs((through - turn) / (1 - through * turn)) ** 2 * (1 - 0.3 * tilt * detuning)


def step_response(designs, t):
    """A servo with a dead time and a slow tail."""
    delay, speed, damping, share, lag = designs.T[..., None]
    late, omega, zeta = np.maximum(t - 0.5 - 2 * delay, 0), 2 + 2.5 * speed, 0.12 + 0.4 * damping
    root = np.sqrt(1 - zeta**2)
    ringing = np.exp(-zeta * omega * late) * np.sin(root * omega * late + np.arccos(zeta)) / root
    return 1 - (1 - 0.3 * share) * ringing - 0.3 * share * np.exp(-late / (1 + 3 * lag))


def diffraction(designs, degrees):
    """Three pseudo-Voigt lines of a tetragonal powder."""
    a, c, size, shape, texture = designs.T[..., None]
    a, c, total = 3.9 + 0.3 * a, 3.7 + 0.5 * c, 0.05
    lines = (a**-2 + c**-2, 1), (2 / a**2 + c**-2, 0.3 + 0.4 * texture), (4 / a**2, 0.6)
    for inverse_square, height in lines:
        place = 2 * np.degrees(np.arcsin(0.77 * np.sqrt(inverse_square)))
        apart = ((degrees - place) / (0.35 + 0.35 * size)) ** 2
        total = total + height * (shape / (1 + apart) + (1 - shape) * 2**-apart)
    return total


def casting(designs, seconds):
    """A melt cools, stays at its freezing point for a while, and cools on."""
    superheat, rate, latent, freezing = designs.T[..., None]
    rate, freezing = 0.004 + 0.006 * rate, 520 + 120 * freezing
    onset = np.log(1 + (40 + 160 * superheat) / freezing) / rate
    end = onset + (0.25 + 0.4 * latent) / rate
    return freezing * np.exp(
        -rate * (np.minimum(seconds - onset, 0) + np.maximum(seconds - end, 0))
    )


def _offset_and_scatter(offset, scatter):
    def noise(designs, shape, rng):
        return offset * rng.normal(size=(shape[0], 1)) + scatter * rng.normal(size=shape)

    return noise


def _growing_noise(designs, shape, rng):
    """It grows fifteenfold with the last parameter, which does nothing else."""
    return 15 ** designs[:, -1:] * _offset_and_scatter(0.008, 0.0032)(designs, shape, rng)


def _first_four(designs, t):
    return ring_down(designs[:, :4], t)


# The default surrogate was tuned with these in view.
TUNED_ON = {
    "resonances": Simulator(resonances, 5, np.linspace(0, 1, 200), 300),
    "chain": Simulator(chain, 8, np.linspace(0.2, 2.6, 150), 500),
    "filter": Simulator(band_pass, 10, np.geomspace(40, 250, 121), 600, 0.5),
    "airfoil lift": Simulator(airfoil_lift, 16, np.arange(-5.0, 15.5), 500, 0.025),
    "coating": Simulator(coating, 6, np.linspace(400, 900, 100), 400),
    "noisy spectra": Simulator(
        absorbance, 4, np.linspace(0, 1, 60), 60, 0.1, _offset_and_scatter(0.02, 0.01)
    ),
    "growing noise": Simulator(_first_four, 5, np.linspace(0, 1, 30), 300, 0.06, _growing_noise),
}
# These were first run once the tuning was over.
UNSEEN = {
    "microring": Simulator(microring, 4, np.linspace(0, 1, 256), 250),
    "step response": Simulator(step_response, 5, np.linspace(0, 10, 80), 150),
    "diffraction": Simulator(
        diffraction, 5, np.linspace(28, 49, 300), 250, "8%", _offset_and_scatter(0.005, 0.008)
    ),
    "casting": Simulator(
        casting, 4, np.r_[0:100:4, 100:401:15].astype(float), 100, 15, _offset_and_scatter(3, 1)
    ),
}
SIMULATORS = TUNED_ON | UNSEEN
