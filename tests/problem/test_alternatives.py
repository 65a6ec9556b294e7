import numpy as np
import pytest

import guidejax as gj

BOX = dict.fromkeys("pqr", (0, 5))


@pytest.mark.parametrize(
    ("constraints", "zeros"),
    [
        (["p == 0 or q == 0"], [1 / 2, 1 / 2, 0]),
        (["p <= 0 or q <= 0"], [1 / 2, 1 / 2, 0]),
        (["min(p, q) <= 0"], [1 / 2, 1 / 2, 0]),
        (["0 >= p * q"], [1 / 2, 1 / 2, 0]),
        (["p * q == 0", "p + q + r == 5"], [1 / 2, 1 / 2, 0]),
        (["p + q + r == 5", "p * q * r == 0"], [1 / 3] * 3),
        (["p * q == 0", "p * r == 0", "q * r == 0"], [2 / 3] * 3),
        (["p + q <= 0 or r <= 0"], [1 / 2] * 3),
        (["p == 0 or p >= 2.5"], [2 / 3, 0, 0]),
    ],
)
def test_each_way_of_being_zero_gets_its_share_and_an_exact_zero(constraints, zeros):
    space = gj.Space(BOX, constraints)
    designs = space.sample(2000)
    assert space.contains(designs).all()
    np.testing.assert_allclose((designs == 0).mean(), zeros, atol=0.04)


def test_a_choice_of_equalities():
    designs = gj.Space(BOX, ["p == q or p == r"]).sample(1000)
    assert np.isclose(designs.p, designs.q).mean() == pytest.approx(0.5, abs=0.05)
    assert (np.isclose(designs.p, designs.q) | np.isclose(designs.p, designs.r)).all()


def test_too_many_ways_are_refused():
    space = gj.Space(
        {f"x{i}": (0, 1) for i in range(14)}, [f"x{i} * x{i + 7} == 0" for i in range(7)]
    )
    with pytest.raises(gj.InputError, match="more than 64 separate ways"):
        space.sample(1)


def test_a_logarithmic_range_ends_where_it_says():
    space = gj.Space({"a": gj.Real(1e-6, 1e3, log=True)})
    assert space.contains([[1e-8], [9e-7], [1e-6], [1e3], [1001]]).tolist() == [0, 0, 1, 1, 0]
