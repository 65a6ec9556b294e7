"""The GUIDe paper's experiments on guidejax's simulator, beside rival methods.

Each method's designs are simulated once and kept in the work folder, so a stopped run resumes.
"""

import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import guidejax as gj
from benchmarks import nacre_figures
from benchmarks.harness import arguments, show
from benchmarks.rivals.diffusion import diffusion
from benchmarks.rivals.genetic import genetic
from benchmarks.rivals.paper_recipe import paper_network, paper_recipe
from guidejax import nacre

NAMES = list(nacre.space().names)
OURS = {"guidejax, MLP": "mlp", "guidejax, LSTM": "lstm"}
RIVALS = ["paper's recipe", "GA, paper's LSTM", "GA, guidejax's MLP", "diffusion", "NPE"]
BEYOND, IMPOSSIBLE = ["stiff", "soft", "brittle", "plateau"], ["parabola", "noise"]
MAX_STEPS = 200_000


class Study:
    def __init__(self, folder, quick):
        self.folder, self.quick, self.runs = folder, quick, nacre.model().runs
        self.unseen = dict(enumerate(nacre.unseen_targets(2 if quick else 50)))
        self.named = nacre.paper_targets()
        self.sampler, self.max_steps = (gj.SMC(256), 10_000) if quick else (gj.SMC(), MAX_STEPS)
        self.rival = cache(self.rival)

    def rival(self, method):
        if method == "NPE":
            from benchmarks.rivals.neural_posterior import neural_posterior

            return neural_posterior(self.runs)
        if method == "diffusion":
            return diffusion(self.runs, *[40] * self.quick)
        model = nacre.model() if "MLP" in method else paper_network(self.folder, self.quick)
        return genetic(model, *[3] * self.quick) if "GA" in method else paper_recipe(model)

    def propose(self, method, target, n, beyond, seed):
        """Designs with their claims; for guidejax, also as many unselected draws."""
        if method in OURS:
            model = nacre.model(OURS[method])
            result = gj.design(
                model, target, n, sampler=self.sampler, extrapolate=beyond, seed=seed
            )
            designs = result.designs.assign(
                claim=result.probability, outside=result.outside, draw=False
            )
            if beyond:
                return designs
            draws = result.draws.sample(min(n, len(result.draws)), random_state=seed)
            return pd.concat(
                [designs, draws.assign(claim=gj.probability(model, target, draws), draw=True)]
            )
        space = nacre.model().space
        laws = self.rival(method)(target, space.widen() if beyond else space, n, seed)
        # A generator may draw a law that is not physical. It gets a second chance for each.
        lawful = nacre.space().bound(**dict.fromkeys(NAMES, (1e-6, 1e4))).contains(laws)
        laws = laws[lawful & (laws > 1e-6).all(1)][:n]
        return pd.DataFrame(laws, columns=NAMES).assign(claim=np.nan, draw=False)

    def trial(self, method, beyond):
        """A row for each design, with whether its simulated curve meets its target."""
        path = self.folder / f"{'beyond' if beyond else 'unseen'} {method}.csv"
        if not path.exists():
            targets, n = (self.named, 200) if beyond else (self.unseen, 50)
            if self.quick:
                targets, n = (
                    {name: targets[name] for name in (["brittle"] if beyond else targets)},
                    8,
                )
            table = pd.concat(
                self.propose(method, target, 10 if name in IMPOSSIBLE else n, beyond, seed).assign(
                    target=name
                )
                for seed, (name, target) in enumerate(targets.items())
            )
            with warnings.catch_warnings(action="ignore", category=nacre.ConvergenceWarning):
                curves = nacre.analyse(table[NAMES], max_steps=self.max_steps).curves
            pairs = zip(table.target, curves, strict=True)
            table["feasible"] = [
                targets[name].contains(curve, nacre.STRAIN) for name, curve in pairs
            ]
            table["converged"] = np.isfinite(curves).all(1)
            table.to_csv(path, index=False)
        kinds = dict.fromkeys(["draw", "feasible", "converged"], bool) | {"claim": float}
        return pd.read_csv(path, dtype=kinds | dict.fromkeys(NAMES, float)).assign(method=method)

    def vendi(self, table):
        return gj.metrics.vendi_score(table[NAMES], self.runs.designs)

    def unseen_row(self, method, table):
        designs, draws = table[~table.draw], table[table.draw]

        def variety(rows):
            return np.mean([self.vendi(part) for _, part in rows.groupby("target")] or [np.nan])

        return {
            "method": method,
            "designs": len(designs),
            "feasible, %": 100 * designs.feasible.mean(),
            "worst target, %": 100 * designs.groupby("target").feasible.mean().min(),
            "claimed, %": 100 * designs.claim.mean(),
            "Vendi": variety(designs),
            "Vendi of unselected draws": variety(draws),
        }

    def beyond_row(self, name, method, table):
        good = table[table.feasible]
        novelty = (
            gj.metrics.knn_novelty(good[NAMES], self.runs.designs).mean() if len(good) else np.nan
        )
        return {
            "target": name,
            "method": method,
            "feasible": f"{len(good)} of {len(table)}",
            "feasible, %": 100 * table.feasible.mean(),
            "claimed, %": 100 * table.claim.mean(),
            "Vendi of the feasible": self.vendi(good),
            "novelty": float(novelty),
        }


def mechanics(name, analysis):
    """Sec. 2.4.3: what the feasible designs for one target have in common."""
    spread = analysis.designs.std() / nacre.model().runs.designs.std()
    span = lambda values: "{:.2f}–{:.2f}".format(*np.quantile(values, [0.05, 0.95]))  # noqa: E731
    return {
        "target": name,
        "spread of opening parameters": spread.filter(regex="_n$").mean(),
        "of sliding ones": spread.filter(regex="_s$").mean(),
        "Gn, J/m²": span(analysis.normal_energy),
        "Gs, J/m²": span(analysis.shear_energy),
        "φ at first": np.median(analysis.mode_ratio[:, 1]),
        "φ at rupture": np.median(analysis.mode_ratio[:, -1]),
        "interfaces with D > 0.8, %": 100 * (analysis.damage > 0.8).mean(),
    }


def main(argv=None):
    parser = arguments(__doc__)
    parser.add_argument("--work", type=Path, help="keeps the designs and the paper's network")
    parser.add_argument("--figures", type=Path, help="the folder for the figures")
    parser.add_argument("--methods", nargs="+", choices=[*OURS, *RIVALS], default=[*OURS, *RIVALS])
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.work or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        study = Study(folder, options.quick)
        unseen = [study.trial(method, beyond=False) for method in options.methods]
        beyond = pd.concat(study.trial(method, beyond=True) for method in options.methods)
    show(map(study.unseen_row, options.methods, unseen, strict=True), "Unseen targets")
    rows = [
        study.beyond_row(name, method, beyond[(beyond.target == name) & (beyond.method == method)])
        for name in (["brittle"] if options.quick else BEYOND + IMPOSSIBLE)
        for method in options.methods
    ]
    show(rows, "Beyond the data")
    stalled = (~pd.concat([*unseen, beyond]).converged).sum()
    print(f"\nNot converged, and so counted as misses: {stalled}")
    for table in unseen:
        if len(draws := table[table.draw]):
            found = gj.metrics.calibration(draws.claim, draws.feasible)
            show(found.bins, f"{table.method.iloc[0]}: posterior draws, gap {found.error:.3f}")
    best = beyond[(beyond.method == options.methods[0]) & beyond.feasible]
    analyses = {name: nacre.analyse(part[NAMES]) for name, part in best.groupby("target")}
    show([mechanics(name, analyses[name]) for name in BEYOND[2:] if name in analyses], "Mechanics")
    if options.figures:
        nacre_figures.draw(options.figures, study, pd.concat(unseen), beyond, analyses)


if __name__ == "__main__":
    main()
