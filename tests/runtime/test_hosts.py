"""Two processes on loopback, with two CPU devices each, against one device.

Run as a script, this file is one of the processes.
"""

import json
import os
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import guidejax as gj
from guidejax.runtime.batching import batch_map

pytestmark = pytest.mark.slow


def noisy(x, key):
    return x + jax.random.normal(key)


def answers(folder):
    model = gj.load(folder / "model.gjx")
    targets = [gj.read_target(folder / "t.csv", width) for width in (0.05, 0.1)]
    walk = gj.RandomWalk(chains=128, warmup=20, draws=25, thin=2)
    results = {
        "SMC": gj.design(model, targets[0], 5),
        "chains": gj.design(model, targets[0], 5, sampler=walk),
        **gj.design(model, dict(zip("ab", targets, strict=True)), 5),
    }
    images = np.random.default_rng(0).random((7, 12, 12)) > 0.2
    return {name: result.to_pandas().to_numpy() for name, result in results.items()} | {
        "draws": results["SMC"].draws.to_numpy(),
        "conductivity": gj.thermal.conductivity(images),
        "keys": batch_map(noisy, np.ones(11), chunk=2, key=jax.random.key(0)),
    }


def places(chunk):
    return jnp.full(len(chunk), 10 * jax.process_index() + jax.lax.axis_index("items"))


def fails_in_the_second(x):
    return x + 1 / (1 - jax.process_index())


def complaint(function, items):
    with pytest.raises((gj.InputError, RuntimeError, ZeroDivisionError)) as caught:
        batch_map(function, items, chunk=1)
    return str(caught.value)


def main():
    """The command joins the cluster, and the library then goes on in it."""
    from guidejax.cli.main import run

    with pytest.raises(SystemExit) as stop:
        run()
    own = np.full(4, jax.process_index())
    found = {
        "code": stop.value.code,
        "different": complaint(jnp.negative, own),
        "failed": complaint(fails_in_the_second, np.ones(4)),
        "places": batch_map(places, np.ones(8), chunk=2, vectorised=True),
    }
    with gj.on_this_host():
        found["alone"] = batch_map(jnp.negative, own, chunk=1)
    Path("found.json").write_text(json.dumps(found | answers(Path()), default=np.ndarray.tolist))


@pytest.fixture(scope="module")
def folders(tmp_path_factory, model, target):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    # gRPC would send even loopback traffic to a proxy.
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    # Without pivots a model is quick to compile, and as good for comparing.
    calibration = model.forecaster.calibration
    calibration = replace(calibration, scoring=replace(calibration.scoring, pivots=0))
    model = replace(model, forecaster=replace(model.forecaster, calibration=calibration))
    folders, processes = [tmp_path_factory.mktemp("host") for _ in range(2)], []
    try:
        for index, folder in enumerate(folders):
            model.save(folder / "model.gjx")
            pd.DataFrame({"x": target.grid, "y": target.curve}).to_csv(
                folder / "t.csv", index=False
            )
            words = "design model.gjx t.csv --tolerance 0.05 -n 5 -o out --processes 2"
            command = f"{words} --coordinator {address} --process-id {index}".split()
            processes.append(
                subprocess.Popen([sys.executable, __file__, *command], cwd=folder, env=environment)
            )
        assert [process.wait(280) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
            process.wait()
    return folders


@pytest.fixture(scope="module")
def found(folders):
    return [json.loads((folder / "found.json").read_text()) for folder in folders]


def test_a_batch_spreads_over_every_device_unless_it_is_kept_here(found):
    assert [own["places"] for own in found] == [[0, 0, 1, 1, 10, 10, 11, 11]] * 2
    assert [own["alone"] for own in found] == [[0] * 4, [-1] * 4]


def test_every_process_gets_the_answers_of_one_device(folders, found):
    if jax.default_backend() != "cpu":
        pytest.skip("The processes run on the CPU, and chains magnify any difference in rounding.")
    for name, alone in answers(folders[0]).items():
        assert len(alone)
        assert found[0][name] == found[1][name], name
        np.testing.assert_allclose(found[0][name], alone, atol=1e-5, err_msg=name)


def test_different_calls_and_failures_are_errors_in_every_process(found):
    assert all("made different calls" in own["different"] for own in found)
    assert "Process 1 failed" in found[0]["failed"]
    assert "division by zero" in found[1]["failed"]


def test_the_command_writes_in_the_first_process_alone(folders, found, target, simulate):
    assert [own["code"] for own in found] == [0, 0]
    assert [(folder / "out").exists() for folder in folders] == [True, False]
    assert target.contains(simulate(pd.read_csv(folders[0] / "out/designs.csv"))).sum() == 5


if __name__ == "__main__":
    main()
