import json

import numpy as np
import pytest

from guidejax import InputError
from guidejax.nacre import Specimen
from guidejax.nacre.specimen import triangle_areas

VERTICES = [[0, 0], [1, 0], [1, 0.5], [0, 0.5], [1, 1], [0, 1], [0.5, 0], [0.5, 1], [0.5, 0.5]]
HALVES = [[0, 1, 2, 3], [3, 2, 4, 5]]


def test_the_default_is_frozen():
    specimen = Specimen.default()
    assert (len(specimen.grains), len(specimen.interfaces)) == (144, 385)
    assert (specimen.centroids**3).sum() == pytest.approx(69.1434631013, abs=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_voronoi_cells_tile_the_square(seed):
    specimen = Specimen.voronoi(20, seed)
    areas = [triangle_areas(specimen.vertices[grain]).sum() for grain in specimen.grains]
    assert sum(areas) == pytest.approx(1)
    assert min(areas) > 0.5 / 20


def test_clockwise_grains_are_turned():
    specimen = Specimen(VERTICES, [HALVES[0][::-1], HALVES[1]])
    assert specimen.interfaces.tolist() == [[2, 3]]
    assert specimen.neighbours.tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("vertices", "grains", "message"),
    [
        ([[0, 0, 0]], HALVES, "pairs"),
        ([[0, "a"]], HALVES, "pairs"),
        (np.multiply(VERTICES, np.nan), HALVES, "finite"),
        (np.multiply(VERTICES, 1000), HALVES, "in µm"),
        (VERTICES, HALVES[:1], "number of grains"),
        (VERTICES, [HALVES[0], [3, 2]], "corners of grain 1"),
        (VERTICES, [HALVES[0], [3, 2, 9]], "index of grain 1"),
        (VERTICES, [HALVES[0], [3, 2, 4, 5, 3]], "same corner twice"),
        (VERTICES, [HALVES[0], [3, 8, 2]], "no area"),
        (VERTICES, [*HALVES, HALVES[0]], "Grains 0 and 2 overlap"),
        (VERTICES, [HALVES[0], [3, 8, 2, 4, 5]], "no neighbour"),
        (VERTICES, [[0, 6, 7, 5], [6, 1, 4, 7]], "bottom edge to the top"),
        (VERTICES * 2, [*HALVES, *np.add(HALVES, 9)], "more than once"),
    ],
)
def test_bad_geometry_is_refused(vertices, grains, message):
    with pytest.raises(InputError, match=message):
        Specimen(vertices, grains)


@pytest.mark.parametrize("text", ["", "[]", json.dumps({"vertices": VERTICES, "grains": 3})])
def test_a_bad_file_is_named(tmp_path, text):
    (tmp_path / "grains.json").write_text(text)
    with pytest.raises(InputError, match=r"grains\.json"):
        Specimen.read(tmp_path / "grains.json")
