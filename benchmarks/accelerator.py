"""On whatever device JAX finds: run the tests, then measure the four aims that are set for an H100.

Install with `pip install ".[cuda,test]"` or `".[tpu,test]"`. Compiling is not counted, apart
from the GAN's.
"""

import os
import subprocess
import sys
from pathlib import Path

import jax

import guidejax as gj
from benchmarks.harness import arguments, show, timed, warm


def likelihoods(quick):
    """As `SMC` takes them, from the host and back."""
    model = gj.nacre.model()
    posterior = gj.posterior(model, gj.nacre.target(model.runs.responses[0]), points=gj.SMC.points)
    positions = posterior.initial(jax.random.key(0), 2**8 if quick else 2**18)
    seconds = warm(posterior.evaluate_all, positions, repeats=1)[1]
    return "Likelihoods a second, nacre", "1,000,000", len(positions) / seconds


def targets(quick):
    model, wanted = gj.nacre.model(), gj.nacre.unseen_targets(2 if quick else 50)
    settings = {"n": 50, "sampler": gj.SMC(*[128] * quick)}
    gj.design(model, wanted[0], **settings)
    results, seconds = timed(gj.design, model, wanted, **settings)
    found = sum(result.found for result in results)
    return f"Seconds for {len(wanted)} unseen targets ({found} found)", "10", seconds


def solves(quick):
    """An image of 128 × 128 pixels is two solves."""
    images = gj.thermal.dataset(16 if quick else 4096).images
    seconds = warm(gj.thermal.conductivity, images, repeats=1)[1]
    return "Conductivity solves a second", "20,000", 2 * len(images) / seconds


def training(quick):
    from guidejax.thermal.training import STEPS

    data, steps = gj.thermal.dataset(64 if quick else 10_000), 2 if quick else STEPS
    model, seconds = timed(gj.thermal.train, data, steps=steps)
    error = model.history[["kx_error", "ky_error"]].iloc[-1].mean()
    return f"Seconds to train the GAN ({error:.1%} error)", "300", seconds


AIMS = {aim.__name__: aim for aim in (likelihoods, targets, solves, training)}


def run_tests():
    """Before this process computes anything, and so claims the device."""
    # Some tests compare two runs to the byte, and a GPU may otherwise add in any order.
    flags = f"--xla_gpu_deterministic_ops=true {os.environ.get('XLA_FLAGS', '')}"
    root, environment = Path(__file__).parent.parent, os.environ | {"XLA_FLAGS": flags}
    return subprocess.run([sys.executable, "-m", "pytest"], cwd=root, env=environment).returncode


def main(argv=None):
    parser = arguments(__doc__)
    steps = ["tests", *AIMS]
    parser.add_argument("--only", nargs="+", choices=steps, default=steps)
    options = parser.parse_args(argv)
    failed = "tests" in options.only and not options.quick and run_tests()
    devices, columns = jax.local_devices(), ("figure", "aim on an H100", "measured")
    rows = [AIMS[name](options.quick) for name in AIMS if name in options.only]
    title = f"{len(devices)} × {devices[0].device_kind}, jax {jax.__version__}"
    show([dict(zip(columns, row, strict=True)) for row in rows], title)
    if failed:
        raise SystemExit("Some tests failed on this device; see above.")


if __name__ == "__main__":
    main()
