"""The conductivity solver: its accuracy, and its speed beside scikit-fem, FEniCSx and TauFactor."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks import thermal_peers
from benchmarks.harness import arguments, show
from guidejax import thermal

# Area fraction and conductivity, by Perrins, McKenzie and McPhedran (1979).
SQUARE_ARRAY = {0.1: 0.81818, 0.2: 0.66653, 0.3: 0.53758, 0.4: 0.42535, 0.5: 0.32466}
PARTS = ["accuracy", "128", "1024", "spheres", "volume"]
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


def spherical_hole(size, share):
    offsets = (np.indices((size,) * 3) + 0.5) / size - 0.5
    return np.sum(offsets**2, 0) ** 1.5 > 3 * share / (4 * np.pi)


def cubic_array(share, phase):
    """Rayleigh's formula for a simple cubic array of spheres, to the order share^(10/3)."""
    octupole = 1.305 * (phase - 1) / (phase + 4 / 3) * share ** (10 / 3)
    return 1 + 3 * share / ((phase + 2) / (phase - 1) - share - octupole)


def tomogram(size):
    """Random blobs, with 35% of pore, whose features are about an eighth of 128 voxels."""
    noise = np.random.default_rng(0).standard_normal((size,) * 3, np.float32)
    smooth = ndimage.gaussian_filter(noise, 4)
    return smooth < np.quantile(smooth, 0.65)


def cpu_seconds(function, *args, repeats=3, **kwargs):
    """The result and the least CPU time, after a first call that compiles."""
    times = []
    for _ in range(repeats + 1):
        start = time.process_time()
        result = function(*args, **kwargs)
        times.append(time.process_time() - start)
    return result, min(times[1:])


def run_peer(python, peer, images):
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "images.npy", images)
        command = [python, thermal_peers.__file__, peer, path]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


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


def spheres(sizes):
    rows = []
    for size in sizes:
        volume = spherical_hole(size, 0.2)
        row = {"Voxels": f"{size}³"}
        for phase in 0, 0.1, 10, 100:
            measured = thermal.tensor(volume, phase, dimensions=3)[0, 0]
            row[f"Spheres at {phase}"] = f"{measured / cubic_array(0.2, phase) - 1:+.2%}"
        rows.append(row)
    show(rows, "A cubic array of spheres that fill 20%, against Rayleigh's formula")


def speed(images, pythons):
    ours, seconds = cpu_seconds(thermal.conductivity, images)
    rows = [{"Solver": "guidejax", "ms an image": 1e3 * seconds / len(images)}]
    for peer, python in pythons.items():
        run = run_peer(python, peer, images)
        rows.append(
            {
                "Solver": peer,
                "ms an image": 1e3 * run["seconds"] / len(images),
                "Times guidejax's": run["seconds"] / seconds,
                "Largest gap": np.abs(ours / run["pairs"] - 1).max(),
            }
        )
    show(rows, f"kx and ky of {len(images)} images of {images.shape[1]}², in CPU time")


def seconds_to_reach(trace, error):
    """The time from which every estimate is within `error` of the last."""
    seconds, values = np.transpose(trace)
    worst_from_here = np.maximum.accumulate(np.abs(values / values[-1] - 1)[::-1])[::-1]
    return seconds[np.argmax(worst_from_here <= error)]


def volume_speed(size, python):
    """Errors are from each solver's own converged answer. TauFactor is stopped with hindsight."""
    volume, rows = tomogram(size), []
    converged = thermal.conductivity(volume, dimensions=3, tolerance=1e-7)
    traces = run_peer(python, "taufactor-progress", volume) if python else []
    for error in 1e-2, 1e-3:
        settings = {"dimensions": 3, "tolerance": error, "repeats": 2}
        ours, seconds = cpu_seconds(thermal.conductivity, volume, **settings)
        theirs = sum(seconds_to_reach(trace, error) for trace in traces) or np.nan
        rows.append(
            {
                "Error allowed": f"{error:.1%}",
                "guidejax's error": f"{np.abs(ours / converged - 1).max():.3%}",
                "guidejax": seconds,
                "TauFactor": float(theirs),
                "Times guidejax's": theirs / seconds,
            }
        )
    show(rows, f"CPU seconds for kx, ky and kz of {size}³ voxels")
    print("Converged:", converged.round(4), "TauFactor:", [round(t[-1][1], 4) for t in traces])


def memory(size):
    """Run this part alone, since the peak is the whole process's."""
    import resource

    volume, rows = tomogram(size), []
    for function in thermal.conductivity, thermal.tensor:
        start = time.process_time()
        function(volume, dimensions=3)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        seconds = time.process_time() - start
        rows.append({"Function": function.__name__, "CPU seconds": seconds, "Peak GB so far": peak})
    show(rows, f"{size}³ voxels, with compiling")


def main(argv=None):
    parser = arguments(__doc__, data="a folder with the micrographs named in this file")
    parser.add_argument("--part", choices=[*PARTS, "memory"], action="append")
    parser.add_argument("--peer", choices=thermal_peers.PEERS, action="append", help="only these")
    parser.add_argument("--fenicsx", metavar="PYTHON", help="an interpreter with fenics-dolfinx")
    parser.add_argument("--taufactor", metavar="PYTHON", help="an interpreter with taufactor")
    options = parser.parse_args(argv)
    parts = options.part or (PARTS[:2] if options.quick else PARTS)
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
    if "spheres" in parts:
        spheres([32, 64, 128])
    if "volume" in parts:
        volume_speed(128, options.taufactor)
    if "memory" in parts:
        memory(256)


if __name__ == "__main__":
    main()
