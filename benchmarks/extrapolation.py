"""Whether probabilities come true beyond the data, on practice bands put to runs out there.

For nacre these are random laws out to mean ± 4σ. A table of runs is cut instead: the model learns
from the middle 60% of some parameters' ranges, and is scored on the rest.
"""

from dataclasses import replace

import numpy as np

import guidejax as gj
from benchmarks.harness import arguments, show
from guidejax import nacre
from guidejax.model.bands import practice_bands
from guidejax.model.extrapolation import UNMEASURED
from guidejax.model.response import score_each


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


def score(model, forecaster, designs, curves):
    (own,) = model.responses
    truth, means = map(own.standardise, (curves, model.predict(designs).mean))
    rows, band = practice_bands(means, truth - means, own.scale, 4000, np.random.default_rng(0))
    claims = score_each(forecaster, model.offsets(designs)[rows], band)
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
    rows = []
    for name, (model, *runs) in cases.items():
        fitted = model.responses[0].forecaster
        extent = fitted.extent
        doubts = {
            "measured": extent,
            "cautious rates alone": replace(extent, **UNMEASURED._asdict()),
            "none": replace(extent, growth=0.0, surprise=0.0, reach=1e6),
        }
        for label in list(doubts)[: 1 if options.quick else None]:
            figures = score(model, replace(fitted, extent=doubts[label]), *runs)
            rows.append({"runs": name, "added doubt": label, **figures})
    show(rows)


if __name__ == "__main__":
    main()
