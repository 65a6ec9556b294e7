from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

from guidejax import InputError, thermal
from guidejax.cli.thermal import app

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def test_generated_files_measure_as_reported():
    assert run("generate --kx 0.6 --ky 0.8 -n 3 -o out").exit_code == 0
    run("measure out -o measured.csv")
    reported, measured = pd.read_csv("out/microstructures.csv"), pd.read_csv("measured.csv")
    np.testing.assert_array_equal(reported[["kx", "ky"]], measured[["kx", "ky"]])
    np.testing.assert_allclose(measured[["kx", "ky"]], [[0.6, 0.8]] * 3, rtol=0.01)
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert page.count("data:image/png") == 3
    assert f"{reported['kx'][2]:.4f}" in page


def test_out_of_reach_exits_with_3_and_writes_nothing():
    result = run("generate --kx 0.1 --ky 0.99 -o out")
    assert result.exit_code == 3
    assert "nearest reachable pair" in result.output
    assert not Path("out").exists()


def test_force_replaces_only_earlier_results():
    run("dataset -n 3 -o out")
    Path("out/image-000009.png").write_text("mine")
    with pytest.raises(InputError, match="--force"):
        run("dataset -n 2 -o out")
    run("dataset -n 2 -o out --force")
    assert sorted(path.stem[-1] for path in Path("out").glob("*.png")) == ["1", "2", "9"]
    table = pd.read_csv("out/microstructures.csv")
    image = thermal.read_image(Path("out", table["file"][1]))
    np.testing.assert_allclose(thermal.conductivity(image), table[["kx", "ky"]].iloc[1])


def test_measure_reports_no_path_and_no_convergence():
    wall = np.ones((128, 128), bool)
    wall[:, 64:96] = False
    Image.fromarray(wall).save("=wall.png")
    assert "kx = 0 (no path across), ky = 0.75" in run("measure =wall.png").output
    with pytest.raises(InputError, match="did not converge"):
        run("measure =wall.png --pore-conductivity 0.1 --max-iterations 1 -o out.csv")
    row = pd.read_csv("out.csv").iloc[0]
    assert (row["file"], row["converged"]) == ("'=wall.png", False)
    assert np.isnan(row["kx"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("generate --kx 0.7 --ky 0.7 --tolerance tight -o out", "like 1%"),
        ("generate --kx 0.7 --ky 0.7 --pores 2 --model m.gjx -o out", "not both"),
        ("train --solid 3 -o model.gjx", "Name their folder"),
    ],
)
def test_unclear_options_are_refused(line, message):
    with pytest.raises(InputError, match=message):
        run(line)
