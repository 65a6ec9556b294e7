"""The problem that is timed: two resonances on a slope. Run as a script, it is a simulator."""

import sys

import numpy as np


def spectra(designs, points=50):
    """Five mixes of the parameters set the peaks' places and heights, and their width."""
    designs = np.asarray(designs, float)
    mixing = np.linalg.qr(np.random.default_rng(1).normal(size=(designs.shape[-1], 5)))[0]
    first, second, width, share, slope = np.moveaxis((designs - 0.5) @ mixing, -1, 0)[..., None]
    x = np.linspace(0, 1, points)

    def peak(place):
        return 1 / (1 + ((x - place) / (0.1 * np.exp(0.5 * width))) ** 2)

    return peak(0.3 + 0.1 * first) + np.exp(share) * peak(0.7 + 0.1 * second) + 0.3 * slope * x


if __name__ == "__main__":
    np.savetxt(sys.argv[2], spectra(np.loadtxt(sys.argv[1], delimiter=",", skiprows=1)))
