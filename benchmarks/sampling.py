"""Effective samples a second for each sampler, by dimension and band width."""

import sys

import numpy as np
from scipy.stats import hmean

import guidejax as gj
from benchmarks.harness import arguments, show, timed
from benchmarks.problems import ridge_model

SAMPLERS = {"SMC": gj.SMC(), "RandomWalk": gj.RandomWalk(), "HMC": gj.HMC(), "NUTS": gj.NUTS()}
BANDS = {"wide": 0.3, "narrow": 0.06}


def effective_rate(model, target, sampler, seeds):
    """Effective samples, and seconds, for one whole warm `design` call; and its worst R-hat.

    The sample size is the posterior's variance over that of its mean between seeds, pooled over the
    parameters. Unlike an autocorrelation, that cannot be fooled by a sampler that stays put.
    """
    runs = [timed(gj.design, model, target, sampler=sampler, seed=seed) for seed in range(seeds)]
    draws = [result.draws.to_numpy() for result, _ in runs]
    between = np.var([each.mean(0) for each in draws], axis=0, ddof=1)
    ess = hmean(np.concatenate(draws).var(0) / between)
    seconds = np.median([seconds for _, seconds in runs[1:]])  # The first may have compiled.
    return ess, seconds, max(result.diagnostics["r_hat"] for result, _ in runs)


def main(argv=None):
    parser = arguments(__doc__)
    parser.add_argument("--dimensions", nargs="+", type=int, default=[10, 32, 100])
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=list(SAMPLERS))
    options, rows = parser.parse_args(argv), []
    for dimension in [3] if options.quick else options.dimensions:
        model = ridge_model(dimension, 12 if options.quick else 40)
        curve = model.predict(model.space.sample(1, seed=1)).mean[0]
        for band, tolerance in BANDS.items():
            row = {"d": dimension, "band": band}
            for name in ["SMC"] if options.quick else options.samplers:
                target = gj.Target(curve, tolerance)
                seeds = 3 if dimension == 10 else 2  # More parameters pool more evidence.
                ess, seconds, r_hat = effective_rate(model, target, SAMPLERS[name], seeds)
                row[name] = f"{ess / seconds:,.0f} ({seconds:.1f} s, R-hat {r_hat:.2f})"
            rows.append(row)
            print(row, file=sys.stderr)
    show(rows)


if __name__ == "__main__":
    main()
