import io
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import guidejax as gj

STORED = Path(__file__).parent / "stored"


def test_prediction_shapes_and_covariance(model, runs):
    prediction = model.predict(runs.designs[["x3", "x1", "x2"]][:5])
    np.testing.assert_allclose(prediction.mean, runs.responses[:5], atol=0.04)
    assert prediction.covariance.shape == (5, 12, 12)
    # A process's variance is 1 less a sum near 1, which two compiled programs round differently.
    np.testing.assert_allclose(prediction.covariance.diagonal(0, 1, 2), prediction.std**2, rtol=0.1)
    assert np.linalg.eigvalsh(prediction.covariance).min() > 0


@pytest.mark.parametrize("kind", ["smooth", "rough"])
@pytest.mark.slow
def test_a_function_model_takes_as_many_pivots_as_its_covariance_needs(kind):
    grid = np.linspace(0, 1, 50)
    apart = abs(grid[:, None] - grid)
    correlation = (
        np.exp(-2 * apart**2) + 1e-4 * np.eye(50) if kind == "smooth" else np.exp(-5 * apart)
    )
    model = gj.Model.from_function(
        lambda x: (x[0] * grid, correlation), gj.Space({"a": (0, 1)}), grid
    )
    pivots = model.responses[0].forecaster.scoring.pivots
    assert pivots <= 16 if kind == "smooth" else pivots >= 32
    settings = {"lower_limit": np.full(50, -2.0), "maxpts": 20_000, "rng": 0}
    exact = stats.multivariate_normal.cdf(np.full(50, 2.0), 0.5 * grid, correlation, **settings)
    assert gj.probability(model, gj.Target(0 * grid, 2), [[0.5]]) == pytest.approx(exact, abs=0.01)


def test_a_function_of_the_wrong_shape_is_refused():
    with pytest.raises(gj.InputError, match=r"\(3, 3\)"):
        gj.Model.from_function(lambda x: (x, jnp.eye(1)), gj.Space({"a": (0, 1)}), [0, 1, 2])


def test_a_saved_model_comes_back_whole(model, runs, target, tmp_path):
    space = model.space.constrain("x1 < 2 * x2").replace(prior={"x1": dist.Normal(1.0, 0.2)})
    replace(model, space=space).save(tmp_path / "m.gjx")
    loaded = gj.load(tmp_path / "m.gjx")
    np.testing.assert_array_equal(
        *(gj.probability(m, target, runs.designs) for m in (model, loaded))
    )
    assert loaded.space.describe() == space.describe()
    assert loaded.space.widen().parameters == space.widen().parameters
    assert loaded.space.prior["x1"].scale == pytest.approx(0.2)
    assert str(loaded.validation) == str(model.validation)
    np.testing.assert_array_equal(loaded.runs.responses, runs.responses)


def test_what_cannot_be_saved_whole_is_not_saved(model, line_model, tmp_path):
    odd = replace(model, space=model.space.replace(prior={"x1": dist.Gumbel(1.0, 1.0)}))
    for unsaveable, cause in (line_model, "function"), (odd, "Gumbel"):
        with pytest.raises(gj.InputError, match=cause):
            unsaveable.save(tmp_path / "m.gjx")
    assert not list(tmp_path.iterdir())


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    change(entries)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            archive.writestr(name, data)


def edit(old, new):
    return lambda entries: entries.update(
        {"manifest.json": entries["manifest.json"].replace(old, new)}
    )


def pickled(entries):
    np.save(buffer := io.BytesIO(), np.array([{}]))
    entries["0.npy"] = buffer.getvalue()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (edit(b'"version": 3', b'"version": 99'), "newer"),
        (edit(b'"class": "fitted"', b'"class": "os.system"'), "damaged"),
        (lambda entries: entries.pop("3.npy"), "damaged"),
        (
            lambda entries: entries.update({"3.npy": entries["0.npy"], "5.npy": entries["0.npy"]}),
            "damaged",
        ),
        (pickled, "damaged"),
    ],
)
def test_a_newer_or_tampered_file_is_refused(model, tmp_path, change, cause):
    model.save(tmp_path / "m.gjx")
    rewrite(tmp_path / "m.gjx", change)
    with pytest.raises(gj.InputError, match=cause):
        gj.load(tmp_path / "m.gjx")


@pytest.mark.parametrize("seed", range(10))
def test_a_cut_or_corrupted_file_is_refused(model, tmp_path, seed):
    model.save(path := tmp_path / "m.gjx")
    data = path.read_bytes()
    at = np.random.default_rng(seed).integers(100, len(data) * 0.9)
    path.write_bytes(data[:at] if seed % 2 else data[:at] + b"\xff" * 200 + data[at + 200 :])
    with pytest.raises(gj.InputError, match="damaged"):
        gj.load(path)


def test_a_blend_saved_in_format_1_predicts_as_it_did():
    model = gj.load(STORED / "blend-format-1.gjx")
    prediction = model.predict({"a": 1.5, "n": 2, "metal": "Au"})
    mean = [1.4984, 1.044, 0.7445, 0.5638, 0.4539, 0.3973]
    std = [0.0098, 0.013, 0.0125, 0.01, 0.0109, 0.0113]
    np.testing.assert_allclose([prediction.mean[0], prediction.std[0]], [mean, std], atol=2e-4)
    assert (model.space.constraints, len(model.runs)) == (("a * n < 9",), 30)


@pytest.mark.slow
def test_an_lstm_saved_in_format_1_predicts_as_it_did_also_once_saved_again(tmp_path):
    gj.load(STORED / "lstm-format-1.gjx").save(tmp_path / "again.gjx")
    model = gj.load(tmp_path / "again.gjx")
    prediction = model.predict([[0.5, 0.5], [1.3, 0.5]])
    mean = [1.0044, 0.9325, 0.9489, 0.9045, 0.854, 0.8263]
    std = [0.0237, 0.1317, 0.2048, 0.2267, 0.333, 0.397]
    np.testing.assert_allclose([prediction.mean[1], prediction.std[1]], [mean, std], atol=2e-4)
    target = gj.Target(prediction.mean[0], 0.03)
    assert gj.probability(model, target, [[0.5, 0.5]]) == pytest.approx(0.336, abs=0.002)
    assert "supports design" in str(model.validation)


@pytest.mark.slow
def test_a_model_saved_in_format_2_opens_whole_and_takes_a_spec():
    model, grid = gj.load(STORED / "gp-format-2.gjx"), np.linspace(0, 1, 6)
    mean = [1.50411, 0.61038, 0.24770, 0.10052, 0.04081, 0.01678]
    np.testing.assert_allclose(model.predict([[0.5, 0.5]]).mean[0], mean, atol=2e-5)
    target = gj.Target(1.5 * np.exp(-4.5 * grid), 0.003, grid)
    assert gj.probability(model, target, [[0.5, 0.5]]) == pytest.approx(0.311, abs=0.004)
    assert (len(model.runs), len(model.runs.failed)) == (40, 2)
    peaks = gj.probability(model, gj.Spec("max(y) <= 1.5"), [[0.5, 0.4], [0.5, 0.6]])
    assert peaks == pytest.approx([1, 0], abs=0.06)


@pytest.mark.slow
def test_a_model_saved_in_format_3_predicts_as_it_did():
    """It has a curve that jumps, a number, a label, a logarithmic scale and failed runs."""
    model = gj.load(STORED / "named-format-3.gjx")
    designs = {"a": [1.3, 2.2], "rate": [0.5, 0.5], "metal": ["Au", "Cu"]}
    force, mass = model.predict(designs).values()
    mean = [[1.3013, 1.501, 1.5084, -0.0016, 0, 0], [2.1945, 2.3502, 2.4779, 2.3948, 0, 0]]
    std = [
        [0.0058, 0.0061, 0.5399, 0.0271, 0.0018, 0.0001],
        [0.1089, 0.2308, 0.5135, 0.9896, 1.3783, 0.513],
    ]
    np.testing.assert_allclose([force.mean[:, ::3], force.std[:, ::3]], [mean, std], atol=3e-4)
    np.testing.assert_allclose(
        [mass.mean, mass.std], [[1.4556, 2.1879], [0.1038, 0.1383]], atol=3e-4
    )
    assert model.responses[1].survival(model.offsets(designs)) == pytest.approx(40 / 42, abs=1e-4)
    assert (len(model.runs), len(model.runs.failed), len(model.evidence.offsets)) == (38, 4, 40)
    assert (model.coupling.shape, model.layout["F"].axes) == ((2, 5, 2, 5), ("mm", "kN"))
    assert "(RMSE) is 0.103" in str(model.validation["mass"])


@pytest.mark.slow
def test_loading_imports_nothing_that_only_fitting_needs_and_then_no_flax(tmp_path):
    paths = [str(STORED / name) for name in ("named-format-3.gjx", "blend-format-1.gjx")]
    program = f"""
import pathlib, sys, guidejax
from guidejax.runtime.memo import stored_in
with stored_in(pathlib.Path({str(tmp_path)!r})):
    ranks = [each.rank for path in {paths} for each in guidejax.load(path).responses]
print(ranks)
print(*sys.modules)
"""

    def run():
        output = subprocess.check_output([sys.executable, "-c", program], text=True)
        ranks, modules = output.splitlines()
        return ranks, set(modules.split())

    (ranks, first), (remembered, second) = run(), run()
    heavy = {"scipy.stats", "scipy.optimize", "numpyro", "guidejax.model.fitting"}
    assert not heavy & (first | second)
    assert "flax" in first
    assert not {"flax", "optax"} & second
    assert remembered == ranks
