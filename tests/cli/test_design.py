"""`guidejax design` with many targets."""

import pandas as pd
import pytest

import guidejax as gj
from guidejax.cli.cluster import Cluster

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, model, target):
    monkeypatch.chdir(tmp_path)
    model.save("model.gjx")
    for name, shift in ("near", 0), ("far", 3):
        curve = pd.DataFrame({"x": target.grid, "y": target.curve + shift})
        curve.to_csv(f"{name}.csv", index=False)
    (tmp_path / "wide.csv").write_text("x,y\n0,1\n5,2\n")


def design(command, *arguments):
    return command("design", "model.gjx", *arguments, "--tolerance", "0.05", "-n", 5, "-o", "out")


def test_one_target_out_of_reach_does_not_stop_the_others(command, model, tmp_path):
    code, out, _ = design(command, "far.csv", "near.csv")
    assert (code, "1 of 2 targets" in out) == (3, True)
    summary = pd.read_csv("out/summary.csv")
    assert summary[["target", "folder", "designs"]].to_numpy().tolist() == [
        ["far", "far", 0],
        ["near", "near", 5],
    ]
    alone = gj.design(model, gj.read_target("near.csv", 0.05), 5).to_pandas()
    pd.testing.assert_frame_equal(pd.read_csv("out/near/designs.csv"), alone)
    assert summary.best_probability[1] == pytest.approx(alone.probability.max())
    assert "No design reaches" in (tmp_path / "out/far/report.html").read_text()


def test_the_names_of_rows_stay_text_and_inside_the_folder(command, target, tmp_path):
    table = pd.DataFrame([target.curve], columns=target.grid).assign(name="=/../../x")
    table.to_csv("rows.csv", index=False)
    assert design(command, "rows.csv", "--rows")[0] == 0
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["summary.csv", "x"]
    assert pd.read_csv("out/summary.csv").target.tolist() == ["'=/../../x"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("near.csv wide.csv", "Target 'wide': The target asks"),
        ("near.csv absent.csv", "absent.csv"),
        ("near.csv --name id", "Add --rows"),
        ("near.csv --rows --x 0", "--x"),
        ("near.csv --processes 2", "Give all of"),
        ("near.csv --coordinator 127.0.0.1:0 --processes 2 --process-id 0", "port"),
        ("near.csv --coordinator 127.0.0.1:1 --processes 2 --process-id 0 --devices a", "0,1"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(command, tmp_path, arguments, cause):
    code, _, err = design(command, *arguments.split())
    assert (code, cause in err, (tmp_path / "out").exists()) == (2, True, False)


def test_a_process_is_given_its_own_devices(monkeypatch):
    calls = []
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **named: calls.append(named))
    monkeypatch.setattr("guidejax.cli.cluster.stay_together", lambda: None)
    assert not Cluster("127.0.0.1:7777", 2, 1, "2,3").join()
    assert calls[0]["local_device_ids"] == [2, 3]


def test_force_never_writes_over_a_target(command, tmp_path):
    (tmp_path / "out").mkdir()
    text = (tmp_path / "near.csv").rename("out/summary.csv").read_text()
    assert design(command, "far.csv", "out/summary.csv", "--force")[0] == 2
    assert (tmp_path / "out/summary.csv").read_text() == text
