"""The conductivity solver: its accuracy, and its speed beside scikit-fem, FEniCSx and TauFactor."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks import thermal_peers
from benchmarks.harness import arguments, show, warm
from guidejax import thermal

# Area fraction and conductivity, by Perrins, McKenzie and McPhedran (1979).
SQUARE_ARRAY = {0.1: 0.81818, 0.2: 0.66653, 0.3: 0.53758, 0.4: 0.42535, 0.5: 0.32466}
MICROGRAPHS = [
    ("imagerep_default_2D.tiff", "85", 0),
    ("imagerep_default_2D.tiff", "170,255", 0.05),
    ("nmc_ct_binary.png", "black", 0),
    ("nmc_ct_binary.png", "white", 0.01),
    ("nmc_ct_binary.png", "white", 0),
]


def circular_hole(size, area):
    offsets = (np.arange(size) + 0.5) / size - 0.5
    return offsets[:, None] ** 2 + offsets**2 > area / np.pi


def ellipses(count):
    return np.concatenate([thermal.dataset(count, pores, seed=1).images for pores in (8, 4, 2, 1)])


def enlarged(image, size):
    return ndimage.zoom(ndimage.gaussian_filter(image * 1.0, 1), size / len(image), order=1) > 0.5


def accuracy(sizes, data):
    rows = []
    for size in sizes:
        holes = np.stack([circular_hole(size, area) for area in SQUARE_ARRAY])
        errors = thermal.conductivity(holes)[:, 0] / list(SQUARE_ARRAY.values()) - 1
        # Keller: kx of an image, times ky with the two phases swapped, is their product.
        image = enlarged(thermal.dataset(1, 4).images[0], size)
        product = thermal.conductivity(image, 0.1)[0] * thermal.conductivity(~image, 0.1)[1]
        cells = {f"Holes {a}": f"{e:+.2%}" for a, e in zip(SQUARE_ARRAY, errors, strict=True)}
        rows.append({"Pixels": f"{size}²"} | cells | {"Keller": f"{product / 0.1 - 1:+.2%}"})
    show(rows, "Relative errors against theory")
    rows = []
    for name, solid, pore in MICROGRAPHS if data else []:
        image = thermal.read_image(data / name, solid)
        ours, theirs = thermal.measure(image, pore), thermal_peers.scikit_fem(image, pore)
        gap = np.abs(ours.conductivity - theirs) / np.where(ours.conductivity > 0, theirs, 1)
        kx, ky = (f"{value:.4f}" for value in ours.conductivity)
        case = {"Image": name, "Solid": solid, "Pores": str(pore), "kx": kx, "ky": ky}
        rows.append(case | {"Iterations": ours.iterations.max(), "Gap": f"{gap.max():.0e}"})
    if rows:
        show(rows, "Micrographs against scikit-fem (the gap is absolute where k is 0)")


def speed(images, pythons):
    ours, seconds = warm(thermal.conductivity, images, repeats=3 if images[0].size < 1e5 else 1)
    rows = [{"Solver": "guidejax", "ms an image": 1e3 * seconds / len(images)}]
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "images.npy", images)
        for peer, python in pythons.items():
            command = [python, thermal_peers.__file__, peer, path]
            output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
            run = json.loads(output.splitlines()[-1])
            rows.append(
                {
                    "Solver": peer,
                    "ms an image": 1e3 * run["seconds"] / len(images),
                    "Times guidejax's": run["seconds"] / seconds,
                    "Largest gap": np.abs(ours / run["pairs"] - 1).max(),
                }
            )
    show(rows, f"kx and ky of {len(images)} images of {images.shape[1]}²")


def main(argv=None):
    parser = arguments(__doc__, data="a folder with the micrographs named in this file")
    parser.add_argument("--part", choices=["accuracy", "128", "1024"], action="append")
    parser.add_argument("--peer", choices=thermal_peers.PEERS, action="append", help="only these")
    parser.add_argument("--fenicsx", metavar="PYTHON", help="an interpreter with fenics-dolfinx")
    parser.add_argument("--taufactor", metavar="PYTHON", help="an interpreter with taufactor")
    options = parser.parse_args(argv)
    parts = options.part or ["accuracy", "128", *([] if options.quick else ["1024"])]
    pythons = {
        peer: python
        for peer in options.peer or thermal_peers.PEERS
        if (python := vars(options).get(peer.split("-")[0], sys.executable))
    }
    if "accuracy" in parts:
        accuracy([128] if options.quick else [128, 512, 1024], options.data)
    if "128" in parts:
        speed(thermal.dataset(2).images if options.quick else ellipses(8), pythons)
    if "1024" in parts:
        speed(enlarged(thermal.dataset(1, 4).images[0], 1024)[None], pythons)


if __name__ == "__main__":
    main()
