"""From no runs at all: `refine` beside BoTorch and differential evolution, on one budget.

Each method's designs are kept in the work folder, so a stopped run resumes.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import qmc

import guidejax as gj
from benchmarks.closed_loop import APART, POPULATIONS, count_distinct, smooth_problem, two_modes
from benchmarks.harness import arguments, show
from benchmarks.rivals.evolution import differential
from benchmarks.simulators import resonances

FREQUENCY = np.linspace(0, 1, 200)
# The curve pins all five parameters, so a narrower band would hold few distinct designs.
RESONANCE_TOLERANCE = "8%"
FIRST_RUNS = 30, 60  # What differential evolution may spend on filling the space.
METHODS = "guidejax", "differential evolution", "BoTorch"
# BoTorch's best settings on each problem's first target. A first sample of 30, batches of 17 and a
# radius of 0.1 gave fewer designs. Moving peaks need more principal components.
BOTORCH_FIRST_RUNS, BOTORCH_BATCH, BOTORCH_RADIUS = 17, 9, 0.2
BOTORCH_COMPONENTS = {"smooth": 8, "resonances": 16}


def smooth(seed):
    data, target = smooth_problem(seed, 150)
    return data.space, target, two_modes


def resonant(seed):
    def simulate(designs):
        return resonances(np.asarray(designs, float), FREQUENCY)

    space = gj.Space(dict.fromkeys("abcde", (0, 1)))
    wanted = simulate(space.sample(1, seed))[0]
    return space, gj.Target(wanted, RESONANCE_TOLERANCE, FREQUENCY), simulate


PROBLEMS = {"smooth": smooth, "resonances": resonant}


def set_ups(problem, method, seed, budget, surrogate):
    """For each way to set the method up, a function that gives all the designs that it runs."""
    space, target, simulate = PROBLEMS[problem](seed)

    def ours():
        result = gj.refine(space, target, simulate, budget=budget, surrogate=surrogate, seed=seed)
        return result.data.designs.to_numpy()

    def rival(search, first, **settings):
        cube = qmc.LatinHypercube(len(space.names), rng=seed).random(first)
        data = gj.Dataset(cube, simulate(cube), target.grid, space=space)
        return np.vstack([cube, search(data, target, simulate, budget - first, seed, **settings)])

    if method == "guidejax":
        return {"defaults": ours}
    if method == "differential evolution":
        return {
            f"{size} of {first}": partial(rival, differential, first, size=size)
            for size in POPULATIONS
            for first in (size, *FIRST_RUNS)
            if first < budget
        }
    from benchmarks.rivals.bayesian import thompson

    settings = {"batch": BOTORCH_BATCH, "radius": BOTORCH_RADIUS}
    settings |= {"components": BOTORCH_COMPONENTS[problem], "apart": APART}
    return {"tuned": partial(rival, thompson, min(BOTORCH_FIRST_RUNS, budget // 2), **settings)}


def trial(problem, method, seed, folder, quick):
    """The method's best set-up on this target, chosen by its result."""
    _, target, simulate = PROBLEMS[problem](seed)
    budget, surrogate = (10, gj.GP()) if quick else (200, None)
    results = []
    for name, run in set_ups(problem, method, seed, budget, surrogate).items():
        if not (path := folder / f"{problem}, {method}, {name}, {seed}.npz").exists():
            began = time.process_time()
            np.savez(path, designs=run(), seconds=time.process_time() - began)
        with np.load(path) as kept:
            met = kept["designs"][target.contains(simulate(kept["designs"]))]
            results.append((count_distinct(met), len(met), float(kept["seconds"])))
    return dict(zip(("distinct", "confirmed", "seconds"), max(results), strict=True))


def row(problem, method, seeds, folder, quick):
    trials = pd.DataFrame(trial(problem, method, seed, folder, quick) for seed in range(seeds))
    return {
        "problem": problem,
        "method": method,
        "confirmed": trials.confirmed.sum(),
        "distinct": trials.distinct.sum(),
        "by target": ", ".join(map(str, trials.distinct)),
        "CPU seconds": trials.seconds.median(),
    }


def main(argv=None):
    parser = arguments(__doc__)
    parser.add_argument("--work", type=Path, help="keeps the designs")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--targets", type=int, default=2)
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.work or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        show(
            row(problem, method, options.targets, folder, options.quick)
            for problem in options.problems
            for method in options.methods
        )


if __name__ == "__main__":
    main()
