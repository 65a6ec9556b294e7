"""The nacre simulator: accuracy against a reference, step convergence, and seconds a curve."""

import numpy as np
import pandas as pd

from benchmarks.harness import arguments, show, timed
from guidejax import nacre

PROPERTIES = ("modulus", "strength", "failure_strain")


def wide_space():
    """Each parameter from just above 0 to the training mean + 4σ."""
    space = nacre.space()
    return space.bound(
        **{
            name: (p.low / 1000, (p.low + p.high) / 2 + 4 * (p.high - p.low) / 12**0.5)
            for name, p in space.parameters.items()
        }
    )


def agreement(curves, reference):
    """How many curves lie in the paper's band about the reference, and the properties' errors."""
    inside = [nacre.target(r).contains(c) for c, r in zip(curves, reference, strict=True)]
    errors = 100 * (nacre.properties(curves) / nacre.properties(reference) - 1).abs()
    return {"In the band": f"{sum(inside)} of {len(inside)}"} | {
        f"{name.replace('_', ' ').capitalize()}, %": (
            f"{errors[name].mean():.2f} (worst {errors[name].max():.1f})"
        )
        for name in PROPERTIES
    }


def against_reference(folder):
    table = pd.read_csv(folder / "curves.csv")
    curves = nacre.simulate(table, nacre.Specimen.read(folder / "specimen.json"))
    return agreement(curves, table.drop(columns=list(nacre.space().names)).to_numpy())


def against_half_step(laws):
    return agreement(nacre.simulate(laws), nacre.analyse(laws, refinement=2).curves)


def speed(laws):
    nacre.simulate(nacre.space().sample(min(len(laws), 4)))  # Compiles.
    runs, seconds = timed(nacre.analyse, laws)
    return {
        "Converged": f"{runs.converged.sum()} of {len(laws)}",
        "Mean steps": runs.steps.mean(),
        "Most steps": float(runs.steps.max()),
        "Seconds a curve": seconds / len(laws),
    }


def main(argv=None):
    parser = arguments(__doc__, "a folder with specimen.json and curves.csv from another solver")
    parser.add_argument("--only", choices=("accuracy", "speed"))
    options = parser.parse_args(argv)
    spaces = {"Training ranges": nacre.space()}
    if not options.quick:
        spaces["0 to mean + 4σ"] = wide_space()

    if options.only != "speed":
        rows = []
        if options.data:
            rows.append({"Against": "The reference", **against_reference(options.data)})
        for name, space in spaces.items():
            laws = space.sample(4 if options.quick else 128, seed=2)
            rows.append({"Against": f"Half the step: {name}", **against_half_step(laws)})
        show(rows, "Mean and worst errors")
    if options.only != "accuracy":
        batches = {n: s.sample(4 if options.quick else 512, seed=3) for n, s in spaces.items()}
        middle = np.array([[(p.low + p.high) / 2 for p in nacre.space().parameters.values()]])
        batches["One law alone"] = middle
        show([{"Laws": name, **speed(laws)} for name, laws in batches.items()], "Speed")


if __name__ == "__main__":
    main()
