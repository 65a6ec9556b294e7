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


def run_together(folders, words):
    """Start a process in each folder. `words` gives its arguments, by address and index."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    # gRPC would send even loopback traffic to a proxy.
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    processes = []
    try:
        for index, folder in enumerate(folders):
            command = [sys.executable, *words(address, index)]
            processes.append(subprocess.Popen(command, cwd=folder, env=environment))
        assert [process.wait(280) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def folders(tmp_path_factory, model, target):
    # Without pivots a model is quick to compile, and as good for comparing.
    (curve,) = model.responses
    calibration = curve.forecaster.calibration
    calibration = replace(calibration, scoring=replace(calibration.scoring, pivots=0))
    curve = replace(curve, forecaster=replace(curve.forecaster, calibration=calibration))
    model = replace(model, responses=(curve,))
    folders = [tmp_path_factory.mktemp("host") for _ in range(2)]
    for folder in folders:
        model.save(folder / "model.gjx")
        pd.DataFrame({"x": target.grid, "y": target.curve}).to_csv(folder / "t.csv", index=False)
    line = "design model.gjx t.csv --tolerance 0.05 -n 5 -o out --processes 2"
    line += " --coordinator {} --process-id {}"
    run_together(folders, lambda *place: [__file__, *line.format(*place).split()])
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


FAR_APART = """
import pathlib, sys, time, jax, numpy, pytest
address, index = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(
    address, 2, index, cluster_detection_method="deactivate", coordinator_bind_address=address,
    shutdown_timeout_seconds=2,
)
jax.devices()
from guidejax import InputError
from guidejax.runtime import hosts
collective, arrived = hosts.process_allgather, pathlib.Path("arrived")

def only_with_all_present(array):
    assert arrived.exists(), "Gloo would give the other process only 30 s."
    return collective(array)

def work():
    if index == 1:
        time.sleep(1)
        arrived.touch()
    return {"index": numpy.array(index)}

hosts.process_allgather = only_with_all_present
assert [part["index"] for part in hosts.gather(work, ())] == [0, 1]
if index == 0:
    time.sleep(4)
    pathlib.Path("written").touch()
    with pytest.raises(InputError, match="Process 1 ended"):
        hosts.gather(work, ())
"""


def test_processes_wait_for_each_other_beyond_the_time_limits_of_gloo_and_jax(tmp_path):
    run_together([tmp_path] * 2, lambda address, index: ["-c", FAR_APART, address, str(index)])
    assert (tmp_path / "written").exists()


if __name__ == "__main__":
    main()
