"""Airfoils for unseen lift curves, in one shot and in a closed loop, beside the GA and BoTorch.

NeuralFoil is the simulator. Each method's designs are kept in the work folder, so a stopped run
resumes.
"""

import tempfile
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

import guidejax as gj
from benchmarks.harness import arguments, show, timed
from benchmarks.rivals import evolution
from benchmarks.rivals.genetic import genetic
from examples.airfoil.solver import ALPHA, RANGES, lift, random_runs

TOLERANCE = 0.025
METHODS = [
    "guidejax, one shot",
    "GA on guidejax's model, one shot",
    "guidejax, closed loop",
    "guidejax, one shot after the loop",
    "GA on the simulator",
    "BoTorch",
]


def simulate(designs):
    rows = np.asarray(designs, float)
    return np.reshape([lift(dict(zip(RANGES, row, strict=True))) for row in rows], (-1, len(ALPHA)))


class Study:
    def __init__(self, folder, quick):
        starting, self.budget, self.batch, targets = (40, 4, 4, 1) if quick else (500, 100, 20, 5)
        self.folder, self.surrogate = folder, gj.GP() if quick else None
        self.data = gj.Dataset(*random_runs(starting), ALPHA, space=gj.Space(RANGES))
        tolerance = 8 * TOLERANCE if quick else TOLERANCE
        self.targets = [gj.Target(c, tolerance, ALPHA) for c in random_runs(targets, seed=1)[1]]

    @cached_property
    def model(self):
        return gj.fit(self.data, self.surrogate)

    def designs(self, method, seed):
        """What a method would have simulated, with the probabilities that it claims."""
        target, kept = self.targets[seed], self.folder / f"loop {seed}.gjx"
        task = self.data, target, simulate, self.budget, seed, self.batch
        match METHODS.index(method):
            case 0 | 3 as index:
                model = gj.load(kept) if index else self.model
                result = gj.design(model, target, self.budget, seed=seed)
                return result.designs, result.probability
            case 1:
                return genetic(self.model)(target, self.data.space, self.budget, seed), np.nan
            case 2:
                options = {"batch": self.batch, "surrogate": self.surrogate, "seed": seed}
                result = gj.refine(self.data, target, lift, budget=self.budget, **options)
                result.model.save(kept)
                return result.history[list(RANGES)], result.history.claimed
            case 4:
                return evolution.genetic(*task), np.nan
            case _:
                from benchmarks.rivals.bayesian import bayesian

                return bayesian(*task), np.nan

    def trial(self, method, seed):
        path = self.folder / f"{method} {seed}.csv"
        if not path.exists():
            (designs, claims), seconds = timed(self.designs, method, seed)
            table = pd.DataFrame(designs, columns=list(RANGES))
            table.assign(claim=claims, seconds=seconds).to_csv(path, index=False)
        table = pd.read_csv(path)
        designs = table[list(RANGES)]
        met = self.targets[seed].contains(simulate(designs))
        return {
            "designs": len(table),
            "feasible": met.sum(),
            "claimed": table.claim.sum(skipna=False),
            "Vendi": gj.metrics.vendi_score(designs[met], self.data.designs),
            "seconds": table.seconds.max(),
        }

    def row(self, method):
        trials = pd.DataFrame(self.trial(method, seed) for seed in range(len(self.targets)))
        return {
            "method": method,
            "designs": trials.designs.sum(),
            "feasible, %": 100 * trials.feasible.sum() / trials.designs.sum(),
            "by target": ", ".join(map(str, trials.feasible)),
            "claimed, %": 100 * trials.claimed.sum(skipna=False) / trials.designs.sum(),
            "Vendi of the feasible": trials.Vendi.mean(),
            "seconds": trials.seconds.median(),
        }


def main(argv=None):
    parser = arguments(__doc__)
    parser.add_argument("--work", type=Path, help="keeps the designs")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.work or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        study = Study(folder, options.quick)
        inside = [target.contains(study.data.responses).sum() for target in study.targets]
        show(map(study.row, options.methods), f"Starting runs in each band: {np.array(inside)}")


if __name__ == "__main__":
    main()
