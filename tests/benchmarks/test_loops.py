"""The closed loop's benchmarks at their quick size, so that none rots."""

import pytest

from benchmarks import asynchronous, from_nothing

pytestmark = [pytest.mark.script, pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def table(text):
    header, _, *rows = (line.strip("| ").split(" | ") for line in text.strip().splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_from_nothing_compares_the_methods_and_resumes(capsys, tmp_path):
    # BoTorch is not a test dependency.
    methods = ["guidejax", "differential evolution"]
    call = ["--quick", "--problems", "smooth", "--targets", "1", "--methods", *methods]
    from_nothing.main([*call, "--work", str(tmp_path)])
    first = table(capsys.readouterr().out)
    assert [row["method"] for row in first] == methods
    from_nothing.main([*call, "--work", str(tmp_path)])
    assert table(capsys.readouterr().out) == first  # With the very same CPU seconds.


def test_asynchronous_makes_every_run_once_on_a_cluster(capsys):
    asynchronous.main(["--quick", "--starting", "0", "--trials", "refine"])
    (row,) = table(capsys.readouterr().out)
    assert (row["runs finished"], row["lost"], row["repeated"]) == ("10", "0", "0")
