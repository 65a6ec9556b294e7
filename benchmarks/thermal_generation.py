"""The thermal generators on unseen targets: error, shape, variety and speed."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.harness import arguments, show
from guidejax import thermal
from guidejax.report.thermal import contact_sheet
from guidejax.report.thermal_training import coverage_figure, history_figure
from guidejax.thermal.ellipsoids import LEAST_GAP

PARTS = ["requests", "volumes", "accuracy", "reach", "variety", "speed", "figures"]
SHOWN = [(0.5, 0.85), (0.55, 0.55), (0.8, 0.6), (0.75, 0.75)]
PHASES = {"Empty": 0, "Up to 1": 1, "1 to 10": 10, "10 to 100": 100}


def outcomes(model, targets, n, refine):
    """One row for each image asked for. One that was not delivered has an infinite error."""
    tables = []
    for seed, (kx, ky) in enumerate(targets):
        result = thermal.generate(kx, ky, n=n, refine=refine, model=model, seed=seed)
        table = result.to_pandas().reindex(range(n)).fillna({"error": np.inf})
        tables.append(table)
    return pd.concat(tables)


def spread(errors):
    values = np.quantile(errors, [0.5, 0.95], method="higher")
    return " / ".join(f"{value:.2%}" if np.isfinite(value) else "∞" for value in values)


def unseen_requests(count, dimensions):
    """Those that new simulated structures answer, so each is possible. Half give a porosity."""
    data = thermal.dataset(count, 16, dimensions=dimensions, mixed=True, seed=1)
    for index, (pores, pore_conductivity, gap) in enumerate(zip(*data.recipes, strict=True)):
        yield dict(zip(("kx", "ky", "kz"), data.conductivity[index], strict=False)) | {
            "pores": int(pores),
            "pore_conductivity": pore_conductivity,
            "porosity": 1 - data.images[index].mean() if index % 2 else None,
            "min_wall": int(gap - dimensions**0.5) if gap > LEAST_GAP else None,
        }


def checked(request, dimensions, **settings):
    """One row for each image asked for, by a fresh and tighter solve."""
    result = thermal.generate(**request, **settings)
    pore_conductivity = request["pore_conductivity"]
    solved = thermal.conductivity(
        result.images, pore_conductivity, dimensions=dimensions, tolerance=1e-5
    )
    table = result.to_pandas()
    table = table.assign(
        error=result.request.error(solved),
        porosity_error=np.abs(table["porosity"] - (request["porosity"] or np.nan)),
        is_kept=(table["pores"] == request["pores"])
        & ~(table["wall"] < (request["min_wall"] or 0)),
    )
    kind = next(name for name, most in PHASES.items() if pore_conductivity <= most)
    return table.reindex(range(settings["n"])).fillna({"error": np.inf}).assign(pores_conduct=kind)


def requests(count, dimensions):
    asked, rows = list(unseen_requests(count, dimensions)), []
    for mode, refine in ("One shot", False), ("Default", True):
        settings = {"n": 2, "refine": refine}
        table = pd.concat(checked(r, dimensions, **settings, seed=i) for i, r in enumerate(asked))
        delivered, by_phase = np.isfinite(table["error"]), table.groupby("pores_conduct")["error"]
        medians = {name: f"{by_phase.median().get(name, np.nan):.2%}" for name in PHASES}
        porosity = table["porosity_error"]
        rows.append(
            {"Mode": mode, "Delivered": f"{delivered.mean():.1%}", "Error": spread(table["error"])}
            | medians
            | {"Porosity error, median / most": f"{porosity.median():.4f} / {porosity.max():.4f}"}
            | {"Count and walls kept": f"{table['is_kept'][delivered].astype(float).mean():.1%}"}
        )
    show(rows, f"{count} unseen requests in {dimensions} dimensions: median / 95th, then medians")


def accuracy(models, count):
    rows = []
    for name, model in models.items():
        targets = model.reach.sample(count, seed=1)
        rough, refined = (outcomes(model, targets, 4, refine) for refine in (False, True))
        aligned = refined["orientation_consistency"].mean()
        rows.append(
            {
                "Pores": name,
                "One shot": spread(rough["error"]),
                "Default": spread(refined["error"]),
                "Ellipticity": refined["ellipticity"].mean(),
                "Within 15°": "–" if np.isnan(aligned) else f"{aligned:.1%}",
            }
        )
    show(rows, f"Empty pores, {count} targets spread over the reach, 4 images each: median / 95th")


def reach(models, count):
    rng = np.random.default_rng(0)
    square, turns = rng.uniform(0.2, 1, (20_000, 2)), np.linspace(0, 2 * np.pi, count, False)
    outside = 0.6 + 0.6 * np.stack([np.cos(turns), np.sin(turns)], 1)
    rows = []
    for name, model in models.items():
        offered = [model.reach.nearest(pair).round(3) for pair in outside]
        met = outcomes(model, offered, 1, True)["error"] <= 0.01
        covered = f"{model.reach.contains(square).mean():.0%}"
        rows.append({"Pores": name, "Share of the square": covered, "Met": f"{met.sum()}/{count}"})
    show(rows, "Reach within 0.2 ≤ kx, ky ≤ 1, and how many of the nearest pairs offered are met")


def distances(images, others):
    """1 − intersection over union of the pores: 0 for copies, 1 for no overlap."""
    ours = (~images).reshape(len(images), -1).astype(np.float32)
    blocks = []
    for start in range(0, len(others), 1000):
        theirs = (~others[start : start + 1000]).reshape(-1, ours.shape[1]).astype(np.float32)
        shared = ours @ theirs.T
        blocks.append(1 - shared / (ours.sum(1)[:, None] + theirs.sum(1) - shared))
    return np.hstack(blocks)


def novelty(images, training):
    """The distance to the nearest training image, in any of its rotations and mirror images."""
    views = [
        np.rot90(view, turn, (1, 2)) for view in (images, images[:, ::-1]) for turn in range(4)
    ]
    return distances(np.concatenate(views), training).min(1).reshape(8, -1).min(0)


def mutual(groups):
    return np.concatenate([distances(g, g)[np.triu_indices(len(g), 1)] for g in groups])


def variety(size):
    """Images of 4 empty pores, beside new simulated ones of similar conductivity."""
    training = thermal.dataset(size, 16, mixed=True).images
    fresh = thermal.dataset(size // 8, seed=1).rotated()
    sources = {
        "Generated": [thermal.generate(*pair).images for pair in SHOWN],
        "Fresh data": [
            fresh.images[np.abs(fresh.conductivity - pair).max(1).argsort()[:16]] for pair in SHOWN
        ],
    }
    rows = []
    for source, groups in sources.items():
        apart, new = mutual(groups), novelty(np.concatenate(groups), training)
        rows.append(
            {
                "Images": source,
                "To each other, median / least": f"{np.median(apart):.2f} / {apart.min():.2f}",
                "To training, median / least": f"{np.median(new):.2f} / {new.min():.2f}",
            }
        )
    show(rows, "Distance (1 − IoU of the pores), for 16 images at each of 4 targets")


def speed(count):
    rows = []
    for dimensions, n in (2, 16), (3, 4):
        times = []
        for request in list(unseen_requests(count + 1, dimensions)):
            start = time.process_time()
            thermal.generate(**request, n=n)
            times.append(time.process_time() - start)
        first, *rest = times
        case = f"{n} {'images' if dimensions == 2 else 'volumes'}"
        rows.append({"Made": case, "First": first, "Median": np.median(rest), "Most": max(rest)})
    show(rows, f"CPU seconds: the call that compiles, then {count} unseen requests")


def figures(size, folder):
    results = [
        thermal.generate(0.55, 0.8, 2, n=4),
        thermal.generate(0.3, 0.6, 6, n=4),
        thermal.generate(2.2, 1.4, 16, n=4, pore_conductivity=50),
        thermal.generate(0.65, 0.65, 9, n=4, pore_conductivity=0.1, porosity=0.22, min_wall=8),
    ]
    images = np.concatenate([result.images for result in results])
    captions = [f"{x:.3f}, {y:.3f}" for result in results for x, y in result.conductivity]
    pairs = {p: thermal.dataset(size, placement=p).conductivity for p in ("random", "compact")}
    models = {"Images": thermal.load(), "Volumes": thermal.load(dimensions=3)}
    save(contact_sheet(images, captions), folder / "thermal-images.png")
    save(thermal.generate(0.8, 0.8, 8, n=4, kz=0.65).plot(), folder / "thermal-volumes.png")
    save(coverage_figure(pairs), folder / "thermal-coverage.png")
    save(history_figure(models), folder / "thermal-training.png")


def save(figure, path):
    figure.savefig(path, dpi=90)
    Image.open(path).convert("RGB").quantize(128).save(path, optimize=True)


def main(argv=None):
    parser = arguments(__doc__)
    parser.add_argument("--part", choices=PARTS, action="append")
    parser.add_argument("--model", type=Path, help="a model of ellipses, in place of those shipped")
    parser.add_argument("--figures", type=Path, metavar="FOLDER", help="where to draw the figures")
    options = parser.parse_args(argv)
    quick = options.quick
    sources = [options.model] if options.model else [4] if quick else [1, 2, 4, 8, 16]
    models = {model.pores: model for model in map(thermal.load, sources)}
    parts = options.part or PARTS
    if "speed" in parts:
        speed(1 if quick else 10)
    if "requests" in parts:
        requests(3 if quick else 200, 2)
    if "volumes" in parts:
        requests(2 if quick else 30, 3)
    if "accuracy" in parts:
        accuracy(models, 3 if quick else 30)
    if "reach" in parts:
        reach(models, 2 if quick else 12)
    if "variety" in parts:
        variety(128 if quick else 20_000)
    if "figures" in parts and options.figures:
        figures(64 if quick else 2_000, options.figures)


if __name__ == "__main__":
    main()
