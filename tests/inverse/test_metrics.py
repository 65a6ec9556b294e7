import numpy as np
import pandas as pd
import pytest

from guidejax import Target, metrics


@pytest.mark.parametrize("clusters", [1, 2, 5])
def test_the_vendi_score_counts_far_apart_clusters(clusters):
    designs = 100.0 * np.arange(clusters).repeat(4)[:, None]
    assert metrics.vendi_score(designs, [[-1.0], [1.0]]) == pytest.approx(clusters)


def test_novelty_is_in_the_references_standard_deviations_and_matched_by_name():
    reference = pd.DataFrame({"a": [-2.0, 2.0], "b": [5.0, 5.0], "metal": ["Au", "Au"]})
    designs = pd.DataFrame({"metal": ["Au", "Au"], "b": 5.0, "a": [2.0, 6.0]})
    np.testing.assert_allclose(metrics.knn_novelty(designs, reference, k=2), [1, 3])


def test_feasibility_counts_a_failed_run_as_a_miss():
    assert metrics.feasibility_rate(Target([0], 1), [[0.5], [2], [np.nan], [-1]]) == 0.5


def test_calibration():
    found = metrics.calibration([0.8] * 4 + [0.2] * 4, [1, 1, 0, 0, 0, 0, 0, 0])
    assert (found.brier, found.error) == pytest.approx((0.19, 0.25))
