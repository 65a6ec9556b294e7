import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from guidejax import InputError, nacre
from guidejax.cli.nacre import app


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def laws(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = nacre.space().sample(2, seed=7)
    table.iloc[:, ::-1].assign(probability=0.9).to_csv("laws.csv", index=False)
    return table


def test_dataset_and_simulate_write_the_same_runs(laws):
    assert "Wrote 2 runs" in run("dataset", "-n", 2, "--seed", 7, "-o", "runs.csv").output
    run("simulate", "laws.csv", "-o", "curves.csv", "--properties", "properties.csv")
    runs, curves = pd.read_csv("runs.csv"), pd.read_csv("curves.csv")
    pd.testing.assert_frame_equal(runs, curves)
    np.testing.assert_allclose(curves.columns[10:].astype(float), nacre.STRAIN)
    np.testing.assert_allclose(curves.iloc[:, 10:], nacre.simulate(laws))
    np.testing.assert_allclose(
        pd.read_csv("properties.csv").strength, curves.iloc[:, 10:].max(axis=1)
    )


def test_unconverged_runs_are_named_and_left_empty(laws):
    result = run("simulate", "laws.csv", "-o", "curves.csv", "--max-steps", 100)
    assert "row(s) 0, 1" in result.stderr
    assert pd.read_csv("curves.csv").iloc[:, 10:].isna().all(axis=None)


def test_a_specimen_of_ones_own(laws, tmp_path):
    vertices = [[0, 0], [1, 0], [1, 0.1], [0, 0.1], [1, 0.2], [0, 0.2]]
    grains = {"vertices": vertices, "grains": [[0, 1, 2, 3], [3, 2, 4, 5]]}
    (tmp_path / "grains.json").write_text(json.dumps(grains))
    run("simulate", "laws.csv", "-o", "curves.csv", "--specimen", "grains.json")
    strength = pd.read_csv("curves.csv").iloc[:, 10:].max(axis=1)
    np.testing.assert_allclose(strength, laws.yield_stress_n + laws.hardening_stress_n, rtol=0.02)


@pytest.mark.parametrize("command", [["dataset"], ["simulate", "laws.csv"]])
def test_results_are_not_overwritten(laws, tmp_path, command):
    (tmp_path / "old.csv").write_text("kept")
    with pytest.raises(InputError, match="--force"):
        run(*command, "-o", "old.csv")
    assert (tmp_path / "old.csv").read_text() == "kept"


def test_a_bad_law_is_named_with_its_file(laws):
    laws.assign(yield_opening_s=[0.2, -1]).to_csv("laws.csv", index=False)
    with pytest.raises(InputError, match=r"laws\.csv: Row 1 .* yield_opening_s"):
        run("simulate", "laws.csv", "-o", "curves.csv")
