import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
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
    options = "--pore-conductivity 0.1 --porosity 16:18% --min-wall 6"
    assert run(f"generate --kx 0.6 --ky 0.8 -n 3 -o out {options}").exit_code == 0
    run("measure out --pore-conductivity 0.1 -o measured.csv")
    reported, measured = pd.read_csv("out/microstructures.csv"), pd.read_csv("measured.csv")
    np.testing.assert_array_equal(reported[["kx", "ky"]], measured[["kx", "ky"]])
    np.testing.assert_allclose(measured[["kx", "ky"]], [[0.6, 0.8]] * 3, rtol=0.01)
    assert measured["porosity"].between(0.16, 0.18).all()
    assert reported["wall"].min() >= 6
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert page.count("data:image/png") == 3
    assert f"{reported['kx'][2]:.4f}" in page


def test_a_volume_is_written_as_a_stack_and_as_a_closed_solid():
    assert run("generate --kx 0.8 --ky 0.8 --kz 0.7 --pores 6 -n 1 -o out").exit_code == 0
    assert "64 × 64 × 64 voxels" in run("measure out --volume -o measured.csv").output
    row = pd.read_csv("measured.csv").iloc[0]
    np.testing.assert_allclose(row[["kx", "ky", "kz"]].astype(float), [0.8, 0.8, 0.7], rtol=0.01)
    assert row["pores"] == 6
    assert Path("out/report.html").read_text(encoding="utf-8").count("data:image/png") == 4

    solid = tifffile.imread("out/volume-000001.tif") > 0
    facets = np.fromfile("out/volume-000001.stl", "(4,3)<f4,<u2", offset=84)["f0"]
    corners = facets[:, 1:].astype(float)
    edges = {
        (*a, *b)
        for triangle in corners
        for a, b in zip(triangle, np.roll(triangle, 1, 0), strict=True)
    }
    assert edges == {(*edge[3:], *edge[:3]) for edge in edges}
    # The volume and centre of the signed tetrahedra are the voxels' only if all normals point out.
    sizes = np.linalg.det(corners) / 6
    assert sizes.sum() == pytest.approx(solid.sum(), rel=3e-3)
    centre = sizes @ corners.sum(1) / 4 / sizes.sum()
    np.testing.assert_allclose(centre, np.argwhere(solid).mean(0)[::-1] + 0.5, atol=0.02)


def test_the_tensor_shows_the_direction_of_layers():
    np.save("layers.npy", np.indices((128, 128)).sum(0) % 64 < 32)
    output = run("measure layers.npy --tensor --pore-conductivity 0.1 -o out.csv").output
    assert "along (0.707, 0.707)" in output
    row = pd.read_csv("out.csv").iloc[0]
    np.testing.assert_allclose([row["k1"], row["k2"]], [0.55, 2 / 11], rtol=0.03)
    assert row["kxy"] == pytest.approx((row["k2"] - row["k1"]) / 2, rel=1e-4)


def test_out_of_reach_exits_with_3_and_writes_nothing():
    result = run("generate --kx 0.1 --ky 0.99 -o out")
    assert result.exit_code == 3
    assert "The nearest that the model can make is kx = " in result.output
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
        ("generate --kx 0.7 --ky 0.7 --porosity some -o out", "like 0.3"),
        ("generate --kx 0.7 --ky 0.7 --pores 2 --model m.gjx -o out", "not both"),
        ("train . --volume -o model.gjx", "simulated data"),
        ("train --mixed --generator field -o model.gjx", "need ellipses"),
        ("train --solid 3 -o model.gjx", "Name their folder"),
    ],
)
def test_unclear_options_are_refused(line, message):
    shutil.copy(Path(__file__).parents[1] / "thermal/stored/field-1.gjx", "m.gjx")
    with pytest.raises(InputError, match=message):
        run(line)
