"""`refine` on a smooth problem beside differential evolution, and on nacre beyond its data."""

import numpy as np

import guidejax as gj
from benchmarks.harness import arguments, show, timed
from benchmarks.rivals.evolution import differential
from guidejax import nacre
from guidejax.problem.spacing import farthest_first

TIME = np.linspace(0, 1, 50)
BAND = 0.04  # The band's whole width, as a share of the range of the starting runs' curves.
APART = 0.05  # Distinct designs are this far from each other, in the unit cube.
POPULATIONS = (6, 10, 15, 30)  # Differential evolution is given the best of these sizes.


def two_modes(designs):
    """Two damped modes, each with its own amplitude, decay and frequency."""
    a, b, c, d, e, f = np.asarray(designs, float).T[..., None]
    slow = (0.5 + a) * np.exp(-(0.5 + 2.5 * b) * TIME) * np.cos((3 + 4 * c) * TIME)
    return slow + (0.2 + 0.6 * d) * np.exp(-(1 + 3 * e) * TIME) * np.sin((8 + 6 * f) * TIME)


def smooth_problem(seed, starting):
    """Random runs, and as the target the curve of one more."""
    space = gj.Space(dict.fromkeys("abcdef", (0, 1)))
    designs = space.sample(starting + 1, seed)
    curves = two_modes(designs)
    data = gj.Dataset(designs[1:], curves[1:], TIME, space=space)
    return data, gj.Target(curves[0], BAND / 2 * np.ptp(data.responses), TIME)


def count_distinct(designs):
    """How many can be picked, the farthest first, with none within `APART` of another."""
    designs = np.asarray(designs, float)
    return len(farthest_first(designs, len(designs), APART))


def smooth(seed, starting, budget, surrogate):
    data, target = smooth_problem(seed, starting)

    def distinct(tried):
        return count_distinct(np.asarray(tried, float)[target.contains(two_modes(tried))])

    options = {"budget": budget, "surrogate": surrogate, "seed": seed}
    result, seconds = timed(gj.refine, data, target, two_modes, **options)
    rival = [differential(data, target, two_modes, budget, seed, size) for size in POPULATIONS]
    return {
        "problem": seed,
        "starting runs in the band": target.contains(data.responses).sum(),
        "confirmed": len(result.designs),
        "expected to work": result.history.claimed.sum(),
        "distinct": distinct(result.designs),
        "DE, in the band": max(target.contains(two_modes(tried)).sum() for tried in rival),
        "DE, distinct": max(map(distinct, rival)),
        "seconds": seconds,
    }


def beyond(name, budget, fresh):
    """Fresh designs from the shipped model, and from the loop's. None of them has been run."""
    target, model = nacre.paper_targets()[name], nacre.model()
    loop, seconds = timed(
        gj.refine, model.runs, target, nacre.simulate, budget=budget, extrapolate=True
    )
    batches = loop.history.assign(worked=loop.history.miss == 0).groupby("round")
    rates = batches.agg(
        runs=("worked", "size"), expected=("claimed", "mean"), met=("worked", "mean")
    )
    show(rates.reset_index(), f"The loop's own runs, {name}")
    for runs, fitted in ((0, model), (budget, loop.model)):
        result = gj.design(fitted, target, fresh, extrapolate=True, seed=1)
        met = target.contains(nacre.simulate(result.designs), nacre.STRAIN)
        yield {
            "target": name,
            "further runs": runs,
            "confirmed among them": len(loop.designs) if runs else 0,
            "fresh designs": len(met),
            "feasible, %": 100 * met.mean(),
            "expected, %": 100 * result.probability.mean(),
            "Vendi of the feasible": gj.metrics.vendi_score(
                result.designs[met], model.runs.designs
            ),
            "seconds": seconds if runs else np.nan,
        }


def main(argv=None):
    parser = arguments(__doc__)
    parser.add_argument("--nacre", action="store_true", help="the brittle and plateau targets")
    options = parser.parse_args(argv)
    if options.nacre:
        show(row for name in ("brittle", "plateau") for row in beyond(name, 200, 200))
    elif options.quick:
        show([smooth(0, 60, 4, gj.GP())])
    else:
        show(smooth(seed, 150, 150, None) for seed in range(5))


if __name__ == "__main__":
    main()
