"""Whether probabilities come true beyond the data, on practice bands put to runs out there.

For nacre these are random laws out to mean ± 4σ. A table of runs is cut instead: the model learns
from the middle 60% of some parameters' ranges, and is scored on the rest.
"""

import jax
import numpy as np
import pandas as pd

import guidejax as gj
from benchmarks.harness import arguments, show
from guidejax import nacre
from guidejax.model import extrapolation
from guidejax.model.bands import practice_bands
from guidejax.model.model import score_each


def nacre_case(n):
    model, rng = nacre.model(), np.random.default_rng(0)
    wide = model.space.widen().bound(yield_opening_n=(0.015, None), yield_opening_s=(0.015, None))
    inner, outer = model.space.sample(2 * n, 5), wide.sample(2 * n, 6)
    laws = inner.mask(rng.random(inner.shape) < rng.uniform(0.1, 0.9, (2 * n, 1)), outer)
    laws = laws[wide.contains(laws)][:n]
    return model, laws, nacre.simulate(laws)


def cut_case(data, names):
    columns = data.designs[names]
    shares = (columns - columns.min()) / (columns.max() - columns.min())
    core = ((shares > 0.2) & (shares < 0.8)).all(axis=1).to_numpy()
    model = gj.fit(gj.Dataset(data.designs[core], data.responses[core]), gj.MLP())
    return model, data.designs[~core], data.responses[~core]


def score(model, designs, curves):
    truth, means = ((y - model.centre) / model.scale for y in (curves, model.predict(designs).mean))
    rows, band = practice_bands(means, truth - means, model.scale, 4000, np.random.default_rng(0))
    claims = score_each(model.forecaster, model.offsets(designs)[rows], band)
    outcomes = band.contains(truth[rows])
    found, sure = gj.metrics.calibration(claims, outcomes), claims > 0.7
    return {
        "Brier": found.brier,
        "calibration error": found.error,
        "claims over 0.7: mean": claims[sure].mean(),
        "came true": outcomes[sure].mean(),
    }


def main(argv=None):
    options = arguments(__doc__, data="the CSV file of airfoil runs").parse_args(argv)
    cases = {"nacre": nacre_case(32 if options.quick else 600)}
    if options.data:
        data = gj.read_dataset(options.data)[:1500]
        cases |= {f"airfoil, {', '.join(c)}": cut_case(data, c) for c in (["aoa_deg"], [*"mpt"])}
    rows, rates = [], (extrapolation.GROWTH, extrapolation.SURPRISE)
    for label, pair in {"without": (0, 0), "with": rates}.items():
        if pair == rates or not options.quick:
            extrapolation.GROWTH, extrapolation.SURPRISE = pair
            jax.clear_caches()
            rows += [{"runs": name, "added doubt": label, **score(*c)} for name, c in cases.items()]
    show(pd.DataFrame(rows).sort_values("runs", kind="stable"))


if __name__ == "__main__":
    main()
