"""The pages on a lab sheet and on a sweep: their files are as shown, and their designs work."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.jobs import tube_pass_rate

ROOT = Path(__file__).parent.parent


@pytest.fixture
def follow(command, tmp_path, monkeypatch):
    """Run a page's commands in a copy of its folder, and give the designs that they write."""

    def run(page, folder):
        monkeypatch.chdir(shutil.copytree(ROOT / "examples" / folder, tmp_path / folder))
        files = "".join(path.read_text("utf-8") for path in Path().iterdir())
        text = (ROOT / "docs" / page).read_text("utf-8")
        for excerpt in re.findall(r"```(?:csv|toml)\n(.*?)```", text, re.DOTALL):
            assert all(line.removesuffix("…") in files for line in excerpt.splitlines())
        for line in re.findall(r"```sh\nguidejax (.*)\n```", text):
            assert command(*shlex.split(line))[0] == 0, line
        (path,) = Path().glob("*/designs.csv")
        designs = pd.read_csv(path)
        assert f"| {' | '.join(designs)} |" in text
        return designs

    return run


@pytest.mark.slow
@pytest.mark.script
def test_the_lab_sheet(follow):
    lightest = follow("lab-sheet.md", "tube")[:3]
    assert lightest.mass_g.max() < 120
    assert tube_pass_rate(lightest).mean() > 0.85


@pytest.mark.slow
@pytest.mark.script
def test_the_sweep(follow):
    designs = follow("sweep.md", "lowpass")
    r, c1, c2 = designs[["R", "C1", "C2"]].to_numpy().T[..., None]
    hertz = np.geomspace(100, 10_000, 101)
    s = 2j * np.pi * hertz
    level = -20 * np.log10(abs(1 + 2 * r * c2 * s + r**2 * c1 * c2 * s**2))
    lower, upper = np.where(hertz <= 1000, -1, -np.inf), np.where(hertz >= 5000, -18, 1)
    assert ((lower <= level) & (level <= upper)).all(1).sum() >= 4
