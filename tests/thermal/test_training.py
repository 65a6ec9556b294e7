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
from guidejax.thermal import adversarial, training
from guidejax.thermal.generators import Architecture
from guidejax.thermal.inspection import choose_architecture

pytestmark = pytest.mark.slow
STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def blobs():
    noise = np.random.default_rng(0).normal(size=(16, 128, 128))
    return thermal.Microstructures.from_images(ndimage.gaussian_filter(noise, (0, 6, 6)) < 0.04)


@pytest.fixture(scope="module")
def ellipses():
    return thermal.dataset(16, 2)


@pytest.fixture(scope="module")
def mixed():
    return thermal.dataset(64, 3, mixed=True)


@pytest.fixture(autouse=True)
def few_monitored_images(monkeypatch):
    monkeypatch.setitem(training.MONITORED_IMAGES, 2, 4)


def test_ellipses_are_recognised(blobs, ellipses):
    unlabelled = thermal.Microstructures.from_images(ellipses.images)
    assert choose_architecture(unlabelled, "auto") == Architecture(2, 32)
    assert choose_architecture(blobs, "auto").pores is None


@pytest.mark.usefixtures("quick_compilation")
def test_the_error_falls_on_mixed_data(mixed, monkeypatch):
    monkeypatch.setitem(training.MONITORED_IMAGES, 2, 64)
    monkeypatch.setattr(adversarial, "BATCH", 8)
    monkeypatch.setitem(adversarial.SOLVED_A_BATCH, 2, 8)
    model = thermal.train(mixed, steps=50)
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


def test_a_checkpoint_of_ellipses_in_format_1_resumes_with_every_array_in_place(
    ellipses, tmp_path, monkeypatch
):
    # Format 1 names each array by its path in the state, and the reader goes by their order.
    def idle_step(state, *_):
        resumed.append(state)
        return state._replace(step=state.step + 1)

    resumed = []
    monkeypatch.setattr(training, "train_step", idle_step)
    checkpoint = shutil.copy(STORED / "checkpoint-ellipses-1.gjx", tmp_path)
    model = thermal.train(ellipses, steps=4, physics=0, checkpoint=checkpoint)
    assert (model.pores, model.history["step"].tolist()) == (2, [0, 2, 4])
    with np.load(STORED / "checkpoint-ellipses-1.gjx") as stored:
        for path, leaf in jax.tree.leaves_with_path(resumed[0]):
            name = jax.tree_util.keystr(path, simple=True, separator="/")
            np.testing.assert_array_equal(leaf, stored[f"weights/{name}"], name)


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
