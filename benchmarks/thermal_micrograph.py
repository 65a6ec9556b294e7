"""Training on a micrograph whose pores are not ellipses."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.harness import arguments, show, timed
from benchmarks.thermal_generation import novelty, outcomes, save, spread
from guidejax import thermal
from guidejax.report.thermal import contact_sheet
from guidejax.thermal.training import STEPS


def texture(images, training):
    shapes = thermal.morphology(images)
    perimeters = sum(np.diff(images, axis=axis).sum((1, 2)) for axis in (1, 2))
    return {
        "Porosity": shapes["porosity"].mean(),
        "Pores a tile": (shapes["pores"] + shapes["other_pores"]).mean(),
        "Pore perimeter, pixels": perimeters.mean(),
        "Distance to training": np.median(novelty(images, training)),
    }


def main(argv=None):
    parser = arguments(__doc__, data="an image, or a folder of them; without it, random blobs")
    parser.add_argument("--solid", help="which pixels are solid")
    parser.add_argument("--figure", type=Path, help="a PNG of generated tiles")
    options = parser.parse_args(argv)
    if options.data:
        data = thermal.read_folder(options.data, options.solid)
    else:
        noise = np.random.default_rng(0).normal(size=(24 if options.quick else 200, 128, 128))
        data = thermal.Microstructures.from_images(ndimage.gaussian_filter(noise, (0, 6, 6)) < 0.03)
    model, seconds = timed(thermal.train, data, steps=5 if options.quick else STEPS)
    print(f"Trained on {len(data)} tiles in {seconds:.0f} s.")

    usable = np.flatnonzero(model.reach.contains(data.conductivity))
    chosen = np.random.default_rng(0).permutation(usable)[: 1 if options.quick else 64]
    real, targets = data.images[chosen], model.reach.sample(len(chosen), seed=1)
    rows = [{"Images": "Real", "Error, median / 95th": "–"} | texture(real, data.images)]
    for mode, refine in [("One shot", False), *([] if options.quick else [("Default", True)])]:
        # Errors are for unseen targets; textures, for the real tiles' own conductivities.
        errors = spread(outcomes(model, targets, 4, refine)["error"])
        results = [
            thermal.generate(*pair, n=1, refine=refine, model=model, seed=seed)
            for seed, pair in enumerate(data.conductivity[chosen])
        ]
        images = np.concatenate([result.images for result in results])
        rows.append({"Images": mode, "Error, median / 95th": errors} | texture(images, data.images))
    show(rows)
    if options.figure:
        captions = [f"{x:.3f}, {y:.3f}" for result in results for x, y in result.conductivity]
        save(contact_sheet(images[:16], captions[:16]), options.figure)


if __name__ == "__main__":
    main()
