"""The thermal generators on unseen targets: error, shape, variety and speed."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.harness import arguments, show, timed
from guidejax import thermal
from guidejax.report.thermal import contact_sheet, coverage_figure, history_figure

PARTS = ["accuracy", "reach", "variety", "speed", "figures"]
SHOWN = [(0.5, 0.85), (0.55, 0.55), (0.8, 0.6), (0.75, 0.75)]


def outcomes(model, targets, n, refine):
    """One row for each image asked for. One that was not delivered has an infinite error."""
    tables = []
    for seed, (kx, ky) in enumerate(targets):
        result = thermal.generate(kx, ky, n=n, refine=refine, model=model, seed=seed)
        table = result.to_pandas().reindex(range(n)).fillna({"error": np.inf})
        kind = "kx ≫ ky" if kx > 1.2 * ky else "ky ≫ kx" if ky > 1.2 * kx else "kx ≈ ky"
        tables.append(table.assign(kind=kind))
    return pd.concat(tables)


def spread(errors):
    return " / ".join(f"{value:.2%}" for value in np.quantile(errors, [0.5, 0.95], method="higher"))


def accuracy(models, count):
    rows, by_kind = [], []
    for mode, refine in ("One shot", False), ("Default", True):
        for name, model in models.items():
            table = outcomes(model, model.reach.sample(count, seed=1), 4, refine)
            right = (table["pores"] == model.pores) & (table["other_pores"] == 0)
            aligned = table["orientation_consistency"].mean()
            case = {"Mode": mode, "Pores": name}
            measures = {
                "Error, median / 95th": spread(table["error"]),
                "Right count": f"{right.mean():.1%}",
                "Ellipticity": table["ellipticity"].mean(),
                "Within 15°": "–" if np.isnan(aligned) else f"{aligned:.1%}",
            }
            rows.append(case | measures)
            by_kind.append(case | table.groupby("kind")["error"].agg(spread).to_dict())
    show(rows, f"{count} targets spread over each model's reach, 4 images each")
    show(by_kind, "Error (median / 95th percentile) by anisotropy, where ≫ is a ratio over 1.2")


def reach(models, count):
    rng = np.random.default_rng(0)
    square, turns = rng.uniform(0.4, 1, (20_000, 2)), np.linspace(0, 2 * np.pi, count, False)
    outside = 0.7 + 0.5 * np.stack([np.cos(turns), np.sin(turns)], 1)
    rows = []
    for name, model in models.items():
        offered = [thermal.generate(*pair, model=model).nearest for pair in outside]
        met = outcomes(model, offered, 1, True)["error"] <= 0.01
        covered = f"{model.reach.contains(square).mean():.0%}"
        rows.append({"Pores": name, "Share of the square": covered, "Met": f"{met.sum()}/{count}"})
    show(rows, "Reach within 0.4 ≤ kx, ky ≤ 1, and how many of the nearest pairs offered are met")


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


def variety(models, size):
    rows = []
    for name, model in models.items():
        training = thermal.dataset(size, model.pores).images
        fresh = thermal.dataset(size // 4, model.pores, seed=1).rotated()
        sources = {
            "Generated": [thermal.generate(*pair, model=model).images for pair in SHOWN],
            "Fresh data": [
                fresh.images[np.abs(fresh.conductivity - pair).max(1).argsort()[:16]]
                for pair in SHOWN
            ],
        }
        for source, groups in sources.items():
            apart, new = mutual(groups), novelty(np.concatenate(groups), training)
            rows.append(
                {
                    "Pores": name,
                    "Images": source,
                    "To each other, median / least": f"{np.median(apart):.2f} / {apart.min():.2f}",
                    "To training, median / least": f"{np.median(new):.2f} / {new.min():.2f}",
                }
            )
    show(rows, "Distance (1 − IoU of the pores), for 16 images at each of 4 targets")


def speed(models, count):
    rows = []
    for name, model in models.items():
        targets = model.reach.sample(count + 1, seed=2)
        first, *rest = (timed(thermal.generate, *pair, model=model)[1] for pair in targets)
        rows.append({"Pores": name, "First": first, "Median": np.median(rest), "Most": max(rest)})
    show(rows, f"Seconds for 16 refined images: the call that compiles, then {count} targets")


def figures(models, size, folder):
    results = [thermal.generate(*pair, n=2, model=m) for m in models.values() for pair in SHOWN]
    images = np.concatenate([result.images for result in results])
    captions = [f"{x:.3f}, {y:.3f}" for result in results for x, y in result.conductivity]
    pairs = {p: thermal.dataset(size, placement=p).conductivity for p in ("random", "compact")}
    titled = {f"{name} pore{'s' * (name != 1)}": model for name, model in models.items()}
    save(contact_sheet(images, captions), folder / "thermal-images.png")
    save(coverage_figure(pairs), folder / "thermal-coverage.png")
    save(history_figure(titled), folder / "thermal-training.png")


def save(figure, path):
    figure.savefig(path, dpi=90)
    Image.open(path).convert("RGB").quantize(128).save(path, optimize=True)


def main(argv=None):
    parser = arguments(__doc__)
    parser.add_argument("--part", choices=PARTS, action="append")
    parser.add_argument("--model", type=Path, help="a model of ellipses, in place of those shipped")
    parser.add_argument("--figures", type=Path, metavar="FOLDER", help="where to draw the figures")
    options = parser.parse_args(argv)
    sources = [options.model] if options.model else [4] if options.quick else [1, 2, 4, 8]
    models = {model.pores: model for model in map(thermal.load, sources)}
    parts, size = options.part or PARTS, 64 if options.quick else 10_000
    if "speed" in parts:
        speed(models, 1 if options.quick else 10)
    if "accuracy" in parts:
        accuracy(models, 3 if options.quick else 200)
    if "reach" in parts:
        reach(models, 2 if options.quick else 36)
    if "variety" in parts:
        variety(models, size)
    if "figures" in parts and options.figures:
        figures(models, size, options.figures)


if __name__ == "__main__":
    main()
