"""Effective samples a CPU second for each sampler, by dimension and band width.

Pin it to one core with `taskset`. `--samplers nautilus pocoMC` runs those rivals on guidejax's own
likelihood, and needs `pip install ".[benchmarks]"`.
"""

import sys
import time

import numpy as np

import guidejax as gj
from benchmarks.harness import arguments, effective_size, show
from benchmarks.problems import ridge_model
from benchmarks.rivals.samplers import RIVALS, at_its_best

SAMPLERS = {"SMC": gj.SMC(), "RandomWalk": gj.RandomWalk(), "HMC": gj.HMC(), "NUTS": gj.NUTS()}
BANDS = {"wide": 0.3, "narrow": 0.06}


def effective_rate(model, target, sampler, seeds):
    """Effective samples, and CPU seconds, for one whole warm `design` call; and its worst R-hat."""
    results, seconds = [], []
    for seed in range(seeds):
        start = time.process_time()
        results.append(gj.design(model, target, sampler=sampler, seed=seed))
        seconds.append(time.process_time() - start)
    ess = effective_size([result.draws.to_numpy() for result in results], [None] * seeds)
    r_hat = max(result.diagnostics["r_hat"] for result in results)
    return ess, np.median(seconds[1:]), r_hat  # The first call may have compiled.


def cell(model, target, name, options):
    if name in RIVALS:
        posterior = gj.posterior(model, target, points=gj.SMC.points)
        rate, seconds, settings = at_its_best(name, posterior, options.limit, options.seeds)
        return f"{rate:,.1f} ({seconds:.0f} s, {settings})"
    ess, seconds, r_hat = effective_rate(model, target, SAMPLERS[name], options.seeds)
    return f"{ess / seconds:,.1f} ({seconds:.1f} s, R-hat {r_hat:.2f})"


def main(argv=None):
    parser = arguments(__doc__)
    parser.add_argument("--dimensions", nargs="+", type=int, default=[10, 32, 100])
    parser.add_argument("--bands", nargs="+", choices=BANDS, default=list(BANDS))
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS | RIVALS, default=list(SAMPLERS))
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--limit", type=float, default=60, help="CPU seconds for a rival")
    options, rows = parser.parse_args(argv), []
    if options.quick:
        options.dimensions, options.samplers, options.seeds = [3], ["SMC"], 2
    for dimension in options.dimensions:
        model = ridge_model(dimension, 12 if options.quick else 40)
        curve = model.predict(model.space.sample(1, seed=1)).mean[0]
        for band in options.bands:
            target = gj.Target(curve, BANDS[band])
            cells = {name: cell(model, target, name, options) for name in options.samplers}
            rows.append({"d": dimension, "band": band} | cells)
            print(rows[-1], file=sys.stderr)
    show(rows)


if __name__ == "__main__":
    main()
