"""The targets of the paper's experiments."""

import numpy as np
from jaxtyping import Float
from scipy.optimize import brentq

from guidejax.errors import require_count
from guidejax.nacre.curves import GPA_IN_MPA_PER_PERCENT, STRAIN, target
from guidejax.nacre.parameters import space
from guidejax.nacre.simulation import simulate
from guidejax.problem.target import Target

MODULI = (23.0, 60.0)  # GPa: the softest and the stiffest of the shipped models' runs.
KNEE = 4  # The sharpness of the bend from the elastic slope to the plateau.


def unseen_targets(n: int, seed: int = 0) -> list[Target]:
    """The bands of Sec. 2.4.1 around the curves of random laws that no shipped model has seen."""
    require_count("seed", seed, 0)
    curves = simulate(space().sample(n, seed + 1))  # Seed 0 drew the training runs.
    return [target(curve) for curve in curves]


def paper_targets() -> dict[str, Target]:
    """The four targets beyond the data, and the two that no law can meet (Sec. 2.4.2).

    The paper gives the brittle and plateau targets as pictures with three figures each. Here they
    are smooth curves with those figures.
    """
    noise = np.random.default_rng(0).normal(200, 60, len(STRAIN))
    return {
        "stiff": _elastic(1.5 * MODULI[1], until=0.25, tolerance=20),
        "soft": _elastic(0.5 * MODULI[0], until=0.4, tolerance=10),
        "brittle": target(_yielding(modulus=77.0, strength=362, toughness=2.82), "8.3%"),
        "plateau": target(_yielding(modulus=80.7, strength=401, toughness=8.53), "7.5%"),
        "parabola": Target(300 * (1 - (STRAIN / 2 - 1) ** 2), "10%", STRAIN),
        "noise": Target(noise, "10%", STRAIN),
    }


def _elastic(modulus: float, until: float, tolerance: float) -> Target:
    """A straight line of this modulus (GPa) up to a strain (%), within a tolerance (MPa)."""
    asked = STRAIN[until >= STRAIN]
    return Target(GPA_IN_MPA_PER_PERCENT * modulus * asked, tolerance, asked)


def _yielding(modulus: float, strength: float, toughness: float) -> Float[np.ndarray, " 100"]:
    """A curve that bends from `modulus` (GPa) to reach `strength`, and breaks at `toughness`.

    Up to the failure strain, stress^−KNEE = (slope × strain)^−KNEE + a constant.
    """
    slope = GPA_IN_MPA_PER_PERCENT * modulus

    def stress(strain: np.ndarray, failure: float) -> np.ndarray:
        constant = strength**-KNEE - (slope * failure) ** -KNEE
        elastic = slope * strain
        return np.where(
            strain <= failure, elastic / (1 + constant * elastic**KNEE) ** (1 / KNEE), 0
        )

    def excess_toughness(failure: float) -> float:
        strain = np.linspace(0, failure, 400)
        return float(np.trapezoid(stress(strain, failure), strain / 100)) - toughness

    return stress(STRAIN, brentq(excess_toughness, strength / slope, STRAIN[-1]))
