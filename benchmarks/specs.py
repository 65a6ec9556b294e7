"""Whole specifications, checked by simulation: a filter's yield, a light tube, and each kind of
requirement. Every result is kept in the work folder, so a stopped run resumes.
"""

import tempfile
import time
import warnings
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import qmc

import guidejax as gj
from benchmarks import jobs
from benchmarks.harness import arguments, kept, show
from benchmarks.quantities import KINDS, SIMULATE, resonator_runs

REPEATS = 200  # Of each noisy run.
PARTS = ["filter", "tube", "kinds", "rivals", "loop", "speed"]
RUNS = {"filter": jobs.filter_runs, "tube": jobs.tube_runs, "resonator": resonator_runs}


class Study:
    def __init__(self, folder, quick):
        self.folder, self.quick, self.model = folder, quick, cache(self.model)
        self.design = partial(gj.design, sampler=gj.SMC(128)) if quick else gj.design

    def model(self, job, seed):
        path = self.folder / f"{job}-{seed}.gjx"
        if not path.exists():
            gj.fit(RUNS[job](seed), gj.GP() if self.quick else None, seed=seed).save(path)
        return gj.load(path)

    def filter(self, seed):
        model = self.model("filter", seed)
        result = self.design(model, jobs.FILTER_SPEC, 100, seed=seed)
        yields, rng = jobs.filter_yield(result.designs), np.random.default_rng(seed)
        # Designs of every quality lie on the way from those that were found to the runs.
        share = rng.uniform(0, 0.45, (len(yields), 1))
        mixed = result.designs * (1 - share) + share * model.runs.designs[: len(yields)]
        claims, truths = gj.probability(model, jobs.FILTER_SPEC, mixed), jobs.filter_yield(mixed)
        return {
            "with a true yield of 90%, of 100": int((yields >= 0.9).sum()),
            "claimed, %": 100 * result.probability.mean(),
            "true, %": 100 * yields.mean(),
            "every quality: correlation": np.corrcoef(claims, truths)[0, 1],
            "claimed there, %": 100 * claims.mean(),
            "true there, %": 100 * truths.mean(),
        }

    def tube(self, seed):
        result = self.design(self.model("tube", seed), jobs.TUBE_SPEC, 100, seed=seed)
        rates = jobs.tube_pass_rate(result.designs)
        return {"claimed, %": 100 * result.probability.mean(), "pass, %": 100 * rates.mean()}

    def best(self, job, seed):
        spec, objective, _ = self.statement(job)
        result = self.design(self.model(job, seed), spec, 20, minimise=objective, seed=seed)
        return self.judged(job, result.designs) | {"claimed, %": 100 * result.probability.mean()}

    def statement(self, job):
        if job == "filter":
            return jobs.FILTER_SPEC, jobs.INDUCTANCE, lambda d: d.filter(like="L").sum(axis=1)
        return jobs.TUBE_SPEC, "mass_g", jobs.tube_mass

    def judged(self, job, designs):
        spec, _, cost = self.statement(job)
        rates = (jobs.filter_yield if job == "filter" else jobs.tube_pass_rate)(designs)
        passing, space = designs[rates >= 0.9], RUNS[job](0).space.without(*spec.conditions)
        return {
            "best that passes": float(np.min(cost(passing))) if len(passing) else float("nan"),
            "distinct designs that pass": len(jobs.distinct(passing, space)),
            "true, %": 100 * rates.mean() if len(rates) else float("nan"),
        }

    def rivals(self, job, seed):
        from benchmarks.rivals.constrained import constrained

        (spec, _, cost), data = self.statement(job), RUNS[job](seed)
        if job == "filter":
            margins = jobs.filter_margins(data.designs)
            factors = 1 + jobs.PART_TOLERANCE * (2 * qmc.Sobol(10, rng=0).random(16) - 1)
        else:
            margins, factors = jobs.tube_margins(data.responses["F"]), [None]

        def runs(designs):
            table = spec.runs(designs.iloc[np.arange(len(designs)).repeat(len(factors))])
            table = table * np.tile(factors, (len(designs), 1)) if job == "filter" else table
            return table, (len(designs), len(factors), len(spec.combinations))

        space = data.space.without(*spec.conditions)
        found = constrained(data, margins, runs, space, lambda d: np.asarray(cost(d)), 20, seed)
        return {name: self.judged(job, designs) for name, designs in found.items()}

    def kind(self, job, name, seed):
        """Designs in a narrow range, and designs pushed against a floor or a ceiling."""
        model, rng, (quantity, value) = (
            self.model(job, seed),
            np.random.default_rng(seed),
            KINDS[job][name],
        )
        low, middle, high = np.quantile(value(*model.runs.responses.values()), [0.3, 0.5, 0.7])
        width, far = (high - low) / 8, 100 * (high - low)
        pushed = [
            (low, low + far, {"minimise": quantity}),
            (high - far, high, {"maximise": quantity}),
        ]
        cases = {"range": (middle - width, middle + width, {}), "limit": pushed[seed % 2]}
        figures = {}
        for label, (least, most, objective) in list(cases.items())[: 1 if self.quick else None]:
            spec, sampler = _within(quantity, least, most), gj.SMC(256)
            result = gj.design(model, spec, 50, sampler=sampler, seed=seed, **objective)
            made = result.designs.iloc[np.arange(len(result.designs)).repeat(REPEATS)]
            true = value(*SIMULATE[job](made, rng).values())
            figures[f"{label}: claimed, %"] = 100 * result.probability.mean()
            figures[f"{label}: true, %"] = 100 * np.mean(
                (true >= least - 1e-9) & (true <= most + 1e-9)
            )
        return figures

    def loop(self, seed):
        def simulate(design):
            return {name: curve[0] for name, curve in jobs.band_pass(design).items()}

        data, spec = jobs.filter_runs(seed), jobs.FILTER_SPEC.amended(minimise=jobs.INDUCTANCE)
        result = gj.refine(data, spec, simulate, budget=200, batch=100, seed=seed)
        designs = result.designs[:20]
        return self.judged("filter", designs) | {"claimed, %": 100 * result.probability[:20].mean()}

    def speed(self):
        """The CPU seconds are those of all cores together."""
        rows = []
        for label, seed in (("first call", 0), ("warm", 1), ("warm", 2)):
            model, wall, cpu = self.model("filter", 0), time.perf_counter(), time.process_time()
            self.design(model, jobs.FILTER_SPEC, 100, seed=seed)
            seconds = time.perf_counter() - wall, time.process_time() - cpu
            rows.append({"call": label, "seconds": seconds[0], "CPU seconds": seconds[1]})
        return rows


def _within(quantity, least, most):
    if callable(quantity):
        return gj.Spec([lambda r, p: quantity(r, p) - least, lambda r, p: most - quantity(r, p)])
    return gj.Spec(f"{least} <= {quantity} <= {most}")


def lightest_tube():
    """By trying, on the simulator itself, every tube of the lightest alloy near the best."""
    names = ["wall_mm", "dia_mm", "foam_kgm3", "triggers"]
    levels = np.arange(1.6, 2.2, 0.01), [40, 41, 42], [40, 45, 50, 60, 80, 100], range(5)
    tubes = pd.DataFrame(product(*levels), columns=names).assign(alloy="AA6082")
    tubes = tubes.iloc[np.argsort(jobs.tube_mass(tubes))]
    for block in np.array_split(np.arange(len(tubes)), len(tubes) // 50):
        if (passes := jobs.tube_pass_rate(tubes.iloc[block]) >= 0.9).any():
            return float(jobs.tube_mass(tubes.iloc[block])[passes.argmax()])
    return float("nan")


def main(argv=None):
    parser = arguments(__doc__)
    parser.add_argument("--work", type=Path, help="a folder for the models and the results")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--kinds-of", nargs="+", choices=KINDS, default=list(KINDS))
    options = parser.parse_args(argv)
    folder = options.work or Path(tempfile.mkdtemp())
    folder.mkdir(parents=True, exist_ok=True)
    study, seeds = Study(folder, options.quick), range(1 if options.quick else options.seeds)
    parts = ["kinds"] if options.quick else options.parts
    warnings.simplefilter("ignore")

    def rows(method, *names):
        """Over the seeds."""
        function, label = getattr(study, method), " ".join([method, *names])
        return [
            {"seed": seed} | kept(folder, f"{label} {seed}", partial(function, *names, seed))
            for seed in seeds
        ]

    for job in ("filter", "tube"):
        if job in parts:
            show(rows(job), f"The {job}: 100 designs from one fit")
            show(rows("best", job), f"The {job}: 20 designs with the objective")
        if "rivals" in parts:
            found = [(row.pop("seed"), row) for row in rows("rivals", job)]
            table = [{"seed": s, "method": n} | own for s, row in found for n, own in row.items()]
            show(table, f"The {job}: 20 designs with the objective, by BoTorch")
    if "tube" in parts:
        print(f"\nThe lightest tube that passes: {kept(folder, 'lightest', lightest_tube):.1f} g")
    for job in options.kinds_of[: 1 if options.quick else None] if "kinds" in parts else ():
        names = ["ratio of two responses"] if options.quick else KINDS[job]
        means = (
            pd.DataFrame(rows("kind", job, name)).drop(columns="seed").mean() for name in names
        )
        show([{"kind": n, **m} for n, m in zip(names, means, strict=True)], f"The {job}, by kind")
    if "loop" in parts:
        show(rows("loop"), "The filter: the 20 best designs after 200 further runs")
    if "speed" in parts:
        show(study.speed(), "The filter: the time of design")


if __name__ == "__main__":
    main()
