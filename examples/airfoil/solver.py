"""A simulator of one's own: an airfoil's lift against its angle of attack, by NeuralFoil.

    python solver.py DESIGN.csv CURVE.csv    one run, as `guidejax refine` asks for it
    python solver.py 300 RUNS.csv            a table of random runs to start from

Nothing here knows of guidejax.
"""

import sys

import neuralfoil
import numpy as np
import pandas as pd

ALPHA = np.arange(-5.0, 15.5)  # Degrees.
REYNOLDS = 1e6
# Kulfan weights, from the leading edge back. The ranges keep the two surfaces apart.
RANGES = {f"upper_{i}": (0.12, 0.30) for i in "abcdefgh"}
RANGES |= {f"lower_{i}": (-0.20, -0.08) if i == "a" else (-0.20, 0.05) for i in "abcdefgh"}


def airfoil(design):
    weights = np.array([design[name] for name in RANGES], float)
    return {
        "upper_weights": weights[:8],
        "lower_weights": weights[8:],
        "leading_edge_weight": 0.0,
        "TE_thickness": 0.0,
    }


def lift(design):
    """The lift coefficient at each of `ALPHA`, for anything that maps the names to numbers."""
    return neuralfoil.get_aero_from_kulfan_parameters(airfoil(design), ALPHA, REYNOLDS)["CL"]


def random_runs(n, seed=0):
    low, high = np.array(list(RANGES.values())).T
    designs = pd.DataFrame(np.random.default_rng(seed).uniform(low, high, (n, 16)), columns=RANGES)
    return designs, np.array([lift(design) for _, design in designs.iterrows()])


if __name__ == "__main__":
    source, destination = sys.argv[1:]
    if source.isdigit():
        designs, curves = random_runs(int(source))
        table = designs.join(pd.DataFrame(curves, columns=ALPHA))
    else:
        table = pd.DataFrame({"alpha": ALPHA, "CL": lift(pd.read_csv(source).iloc[0])})
    table.to_csv(destination, index=False)
