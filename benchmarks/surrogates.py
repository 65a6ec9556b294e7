"""The default `fit` on curves whose features move: its error beside peers, and its designs.

Errors are the held-out RMSE over the curves' standard deviation. Designs are made for the curves
of unseen designs, and simulated. Every result is kept in the work folder, so a stopped run resumes,
and methods that need environments of their own can be run one after another.
"""

import tempfile
import warnings
from functools import cache, partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy.special import ndtr

import guidejax as gj
from benchmarks import real_data
from benchmarks.harness import arguments, kept, show, timed
from benchmarks.rivals import emulators
from benchmarks.rivals.neural_adjoint import neural_adjoint
from benchmarks.simulators import SIMULATORS

PEERS = {
    "forest": real_data.forest,
    "GP": real_data.gaussian_process,
    "MLPs": real_data.networks,
    "SMT": emulators.kriging,
    "AutoEmulate": emulators.autoemulate,
}
# The band, and where its centre comes from.
STUDIES = ["usual band", "neural adjoint", "tight band", "tight band, predicted target"]
TEST_RUNS = 400
TIGHT_TARGETS = 8
REPEATS = 20  # Of each noisy run.


class Study:
    def __init__(self, folder, tables, quick):
        self.folder, self.tables, self.quick = folder, tables, quick
        self.targets, self.designs = (1, 4) if quick else (16, 20)
        self.runs, self.model = cache(self.runs), cache(self.model)
        self.kept = partial(kept, folder)

    def runs(self, problem):
        if problem in self.tables:
            return real_data.split(gj.read_dataset(self.tables[problem]), 0)
        return SIMULATORS[problem].dataset(), SIMULATORS[problem].dataset(100, TEST_RUNS)

    def model(self, problem, label="guidejax"):
        path = self.folder / f"{problem}, {label}.gjx"
        if not path.exists():
            gj.fit(self.runs(problem)[0], gj.GP() if self.quick else None).save(path)
        return gj.load(path)

    def error(self, problem, method):
        """Any method that is no peer is a label for the guidejax that is installed."""
        train, test = self.runs(problem)

        def predict():
            if method not in PEERS:
                return self.model(problem, method).predict(test.designs).mean
            x, new = real_data.features(train, test)
            with warnings.catch_warnings(action="ignore"):
                return PEERS[method](x, train.responses, new, np.random.default_rng(0))[0]

        def measure():
            mean, seconds = timed(predict)
            squared = np.mean((mean - test.responses) ** 2) / test.responses.var(0).mean()
            return {"error": float(squared**0.5), "seconds": seconds}

        return self.kept(f"{problem}, {method}", measure)["error"]

    def trials(self, problem, study):
        """For each target: how many designs came, how many were claimed to work, and did."""
        simulator, rng = SIMULATORS[problem], np.random.default_rng(1)
        hidden = rng.random((self.targets, simulator.parameters))
        curves, tolerance = simulator.curves(hidden, simulator.grid), simulator.tolerance
        if study == "neural adjoint":
            rival = neural_adjoint(self.runs(problem)[0], *[50] * self.quick)
        else:
            model = self.model(problem)
            tolerance = model.validation.tolerance if "tight" in study else tolerance
            curves = model.predict(hidden).mean if "predicted" in study else curves
        rows = []
        for seed, curve in enumerate(curves[: TIGHT_TARGETS if "tight" in study else None]):
            target = gj.Target(curve, tolerance)
            if study == "neural adjoint":
                designs, claimed = rival(target, self.designs, seed), np.nan
            else:
                result = gj.design(model, target, self.designs, seed=seed)
                designs, claimed = result.designs.to_numpy(), result.probability.sum()
            repeats = range(REPEATS if simulator.noise else 1)
            met = np.mean([target.contains(simulator(designs, rng)) for _ in repeats], axis=0)
            variety = gj.metrics.vendi_score(designs[met > 0.5], self.runs(problem)[0].designs)
            rows.append([len(designs), float(claimed), float(met.sum()), variety])
        return rows

    def outcome(self, problem, study):
        rows = self.kept(f"{problem}, {study}", lambda: self.trials(problem, study))
        table = pd.DataFrame(rows, columns=["designs", "claimed", "worked", "Vendi"])
        served = table[table.designs > 0]
        gaps = 100 * (served.claimed - served.worked) / served.designs
        return {
            "problem": problem,
            "targets served": len(served),
            "work, % of those asked for": 100 * table.worked.mean() / self.designs,
            "claimed, %": 100 * (served.claimed / served.designs).mean(),
            "came true, %": 100 * (served.worked / served.designs).mean(),
            "standard error of the gap": gaps.sem(),
            "Vendi of those that work": table.Vendi.mean(),
        }

    def nominal_filter(self):
        """The filter at the centre of its runs meets its passband with room to spare."""
        passband = gj.Target.bands([(88, 114, -1.5, None)])
        return gj.probability(self.model("filter"), passband, [[0.5] * 10])[0]


def speed():
    """Run it in a process of its own, so that the first fit pays for its compiling."""
    small = SIMULATORS["resonances"]
    model, seconds = timed(gj.fit, small.dataset())
    yield {"call": "fit, 300 × 5 → 200", "seconds": seconds}
    curves = small.dataset(1, 6).responses
    times = [timed(gj.design, model, gj.Target(curve, "4%"))[1] for curve in curves]
    yield {"call": "design, cold", "seconds": times[0]}
    yield {"call": "design, warm: the median of five targets", "seconds": np.median(times[1:])}
    jax.clear_caches()
    designs = np.random.default_rng(0).random((5000, 20))
    mixed = ndtr((designs.reshape(-1, 5, 4).mean(2) - 0.5) * 48**0.5)
    data = gj.Dataset(designs, small.curves(mixed, small.grid), small.grid)
    yield {"call": "fit, 5,000 × 20 → 200", "seconds": timed(gj.fit, data)[1]}


def main(argv=None):
    parser = arguments(__doc__, data="a folder of CSV tables of runs")
    parser.add_argument("--work", type=Path, help="keeps the models and the results")
    parser.add_argument("--problems", nargs="+")
    parser.add_argument("--methods", nargs="*", default=["guidejax", *PEERS])
    parser.add_argument("--studies", nargs="*", choices=STUDIES, default=STUDIES)
    parser.add_argument("--speed", action="store_true", help="time fit and design instead")
    options = parser.parse_args(argv)
    if options.speed:
        return show(speed())
    tables = (
        {file.stem: file for file in sorted(options.data.glob("*.csv"))} if options.data else {}
    )
    problems = options.problems or [*SIMULATORS, *tables]
    if options.quick:
        problems, options.methods = ["noisy spectra"], ["guidejax", "forest"]
        options.studies = STUDIES[:2]
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.work or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        study = Study(folder, tables, options.quick)
        errors = [
            {"problem": p} | {m: study.error(p, m) for m in options.methods} for p in problems
        ]
        show(errors, "Held-out error")
        for name in options.studies:
            show([study.outcome(p, name) for p in problems if p in SIMULATORS], name.capitalize())
        if "filter" in problems and "usual band" in options.studies:
            print(f"\nThe nominal filter's passband: {study.nominal_filter():.1%}")
    return None


if __name__ == "__main__":
    main()
