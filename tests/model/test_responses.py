"""A fitted model of named responses, from a lab sheet to a report."""

import json

import numpy as np
import pandas as pd
import pytest

import guidejax as gj

pytestmark = pytest.mark.slow

X = np.linspace(0, 1, 12)
RATIO, PEAK = "mean(F) / mass >= 0.5", "max(F) <= 1.5"


def crush(runs, rng):
    """A specimen's luck moves both of its responses, and the sensor adds noise."""
    a, b, temp = np.asarray(runs, float).T[..., None]
    luck = 0.04 * rng.normal(size=a.shape)
    force = 1 + a - 0.2 * temp - b * (X - 0.5) ** 2 + luck + 0.02 * rng.normal(size=(len(a), 12))
    return {"F": force, "mass": (2.6 + 0.2 * b + 2 * luck)[:, 0]}


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    designs = pd.DataFrame(rng.random((300, 3)), columns=["a", "b", "temp"])
    responses = crush(designs, rng)
    responses["F"][:10] = responses["mass"][10:40] = np.nan
    return gj.fit(gj.Dataset(designs, responses, X, axes={"F": ("mm", "kN")}), gj.GP())


def test_each_response_is_predicted_and_validated_on_the_runs_that_have_it(model):
    prediction = model.predict([[0.5, 0.5, 0.5]])
    np.testing.assert_allclose(prediction["F"].mean[0], 1.4 - (X - 0.5) ** 2 / 2, atol=0.02)
    assert prediction["F"].covariance.shape == (1, 12, 12)
    assert prediction["mass"].mean == pytest.approx([2.7], abs=0.03)
    assert prediction["mass"].std == pytest.approx([0.08], rel=0.25)
    assert [each.runs for each in model.validation.values()] == [290, 270]
    assert "mass: 80% of runs lie within" in model.validation.verdict


def test_derived_quantities_come_true_with_errors_that_go_together(model, tmp_path):
    model.save(tmp_path / "model.gjx")
    loaded, rng = gj.load(tmp_path / "model.gjx"), np.random.default_rng(1)
    np.testing.assert_array_equal(loaded.runs.values, model.runs.values)
    designs = np.c_[np.linspace(0.47, 0.58, 8), np.full((8, 2), 0.5)]
    found = gj.posterior(loaded, gj.Spec([RATIO, PEAK])).assess(designs)
    truth = crush(designs.repeat(4000, axis=0), rng)
    ratio = np.trapezoid(truth["F"], X) / truth["mass"]
    holds = np.c_[ratio >= 0.5, truth["F"].max(1) <= 1.5].reshape(8, -1, 2)
    # The luck cancels in the ratio. Drawn apart, its error would be ten times too large.
    assert holds[..., 0].mean(1)[[0, -1]].round().tolist() == [0, 1]
    assert found.requirements[[0, -1], 0] == pytest.approx([0, 1], abs=0.1)
    np.testing.assert_allclose(found.requirements[:, 1], holds[..., 1].mean(1), atol=0.1)


def test_a_response_that_cannot_be_learnt_is_named_before_any_training(model):
    responses = model.runs.responses | {"mass": np.ones(len(model.runs))}
    with pytest.raises(gj.InputError, match="'mass': Every run has the same value"):
        gj.fit(gj.Dataset(model.runs.designs, responses, X))


def test_the_command_line_designs_to_a_spec_file_and_predicts(model, command, tmp_path):
    model.save(path := tmp_path / "model.gjx")
    (spec := tmp_path / "spec.toml").write_text(
        'require = "max(F) <= 1.7"\n[conditions]\ntemp = [0, 1]'
    )
    more = "--require", "mean(F) >= 1.1", "--minimise", "mass", "-n", 5
    code, out, _ = command("design", path, spec, *more, "-o", folder := tmp_path / "out")
    assert (code, "at every temp of: 0, 1" in out) == (0, True)
    designs, curves = (pd.read_csv(folder / name) for name in ("designs.csv", "curves.csv"))
    assert list(designs) == ["a", "b", "probability", "mass", "max(F) <= 1.7", "mean(F) >= 1.1"]
    assert (len(designs), designs.probability.min() >= 0.9, designs.b.max() < 0.1) == (
        5,
        True,
        True,
    )
    assert curves.iloc[:3, :2].to_numpy().tolist() == [[1, 0], [1, 1], [2, 0]]
    assert "minimise: mass" in json.loads((folder / "run.json").read_text())["spec"]
    page = (folder / "report.html").read_text()
    assert "max(F) &lt;= 1.7" in page
    assert "Which requirement limits the designs" in page
    designs.assign(temp=1).to_csv(tmp_path / "warm.csv", index=False)
    assert command("predict", path, tmp_path / "warm.csv", "-o", tmp_path / "p.csv")[0] == 0
    predicted = pd.read_csv(tmp_path / "p.csv")
    np.testing.assert_allclose(predicted.iloc[:, 3:], curves.iloc[1::2, 2:], rtol=1e-5)
    assert command("design", path, "-o", tmp_path / "none")[0] == 2
