from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from typer.testing import CliRunner

from guidejax import InputError, thermal
from guidejax.cli.thermal import app

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def blobs():
    noise = np.random.default_rng(0).normal(size=(16, 128, 128))
    return thermal.Microstructures.from_images(ndimage.gaussian_filter(noise, (0, 6, 6)) < 0.04)


@pytest.fixture
def quick_compilation():
    """For a run of a few steps, optimising the code would take most of the time."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


def test_ellipses_are_recognised_and_the_error_falls():
    model = thermal.train(thermal.dataset(64), steps=16)
    assert model.pores == 4
    start, end = model.history[["kx_error", "ky_error"]].mean(axis=1)
    assert end < 0.9 * start


@pytest.mark.usefixtures("quick_compilation")
def test_a_stopped_run_resumes_to_the_same_bytes(blobs, tmp_path):
    def stop(step, *errors):
        raise KeyboardInterrupt

    # The paper's loss, which leaves the solver out and so compiles quickly.
    settings = {"steps": 4, "every": 2, "physics": 0}
    checkpoint, seen = tmp_path / "checkpoint", []
    whole = thermal.train(blobs, **settings)
    with pytest.raises(KeyboardInterrupt):
        thermal.train(blobs, **settings, checkpoint=checkpoint, monitor=stop)
    with pytest.raises(InputError, match=r"other settings \(seed\)"):
        thermal.train(blobs, **settings, checkpoint=checkpoint, seed=1)
    resumed = thermal.train(
        blobs, **settings, checkpoint=checkpoint, monitor=lambda step, *_: seen.append(step)
    )
    assert seen == [4]
    assert whole.pores is None
    whole.save(tmp_path / "whole.gjx")
    resumed.save(tmp_path / "resumed.gjx")
    assert (tmp_path / "whole.gjx").read_bytes() == (tmp_path / "resumed.gjx").read_bytes()


@pytest.mark.usefixtures("quick_compilation")
def test_the_command_trains_on_a_labelled_micrograph(tmp_path, monkeypatch):
    def run(line):
        return CliRunner().invoke(app, line.split(), catch_exceptions=False)

    monkeypatch.chdir(tmp_path)
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(224, 224)), 6)
    Path("mine").mkdir()
    Image.fromarray(np.where(noise < 0.04, 3, 7).astype(np.uint8)).save("mine/scan.tif")
    with pytest.raises(InputError, match="Which pixels are solid"):
        run("train mine -o model.gjx")
    assert "on 16 images" in run("train mine --solid 3 --steps 2 --physics 0 -o model.gjx").output
    assert sorted(path.name for path in Path().iterdir()) == ["mine", "model.gjx"]
    model = thermal.load("model.gjx")
    result = thermal.generate(*model.reach.sample(1)[0], n=2, refine=False, model=model)
    assert result.images.shape == (2, 128, 128)


def test_unusable_images_are_refused(blobs):
    with pytest.raises(InputError, match="which phase is solid"):
        thermal.train(~blobs.images)
    with pytest.raises(InputError, match=r"thermal\.tiles"):
        thermal.train(blobs.images[:, :64])
    with pytest.raises(InputError, match="most often have 0"):
        thermal.train(np.ones((16, 128, 128), bool), generator="ellipses")
