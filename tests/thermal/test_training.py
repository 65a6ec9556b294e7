import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from typer.testing import CliRunner

from guidejax import InputError, thermal
from guidejax.cli.thermal import app
from guidejax.thermal.generators import Architecture
from guidejax.thermal.training import choose_architecture

pytestmark = pytest.mark.slow
STORED = Path(__file__).parent / "stored"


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


def test_ellipses_are_recognised(blobs):
    ellipses = thermal.Microstructures.from_images(thermal.dataset(16, 3).images)
    assert choose_architecture(ellipses, "auto") == Architecture(3, 32)
    assert choose_architecture(blobs, "auto").pores is None


def test_the_error_falls_on_mixed_data():
    model = thermal.train(thermal.dataset(64, 3, mixed=True), steps=30)
    start, end = model.history[["kx_error", "ky_error"]].mean(axis=1)
    assert end < 0.9 * start
    with pytest.raises(InputError, match="from 1 to 3"):
        thermal.generate(0.7, 0.7, 4, model=model)


@pytest.mark.usefixtures("quick_compilation")
def test_a_checkpoint_of_format_1_resumes_as_it_did(blobs, tmp_path):
    checkpoint = shutil.copy(STORED / "checkpoint-1.gjx", tmp_path)
    model = thermal.train(blobs, steps=4, every=2, physics=0, checkpoint=checkpoint)
    assert model.history["step"].tolist() == [0, 2, 4]
    latents = np.random.default_rng(0).normal(size=(2, model.latent_size))
    latents[:, :2] = 0.55, 0.8
    with np.load(STORED / "drawn-1.npz") as drawn:
        assert np.mean(model.draw(latents) != drawn["resumed"]) < 1e-3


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
