import pandas as pd
import pytest

import guidejax as gj


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr("guidejax.runtime.threads.cores", lambda: 4)


@pytest.mark.slow
def test_each_result_is_that_of_its_own_call(model, target):
    targets = {
        "plain": target,
        ("far", 1): gj.Target(target.curve + 3, 0.05),
        "higher": gj.Target(target.curve + 0.05, 0.04),
    }
    results = gj.design(model, targets, 6, seed=3)
    assert list(results) == list(targets)
    assert [result.found for result in results.values()] == [True, False, True]
    listed = gj.design(model, list(targets.values()), 6, seed=3)
    for wanted, *both in zip(targets.values(), results.values(), listed, strict=True):
        alone = gj.design(model, wanted, 6, seed=3)
        for result in both:
            assert (result.message, result.diagnostics) == (alone.message, alone.diagnostics)
            assert (result.target, result.model) == (wanted, model)
            pd.testing.assert_frame_equal(result.to_pandas(), alone.to_pandas(), check_exact=True)
            pd.testing.assert_frame_equal(result.draws, alone.draws, check_exact=True)


def test_a_bad_target_is_named_before_any_work(model, target, monkeypatch):
    monkeypatch.setattr("guidejax.inverse.design.solve", lambda *_: pytest.fail("It began."))
    with pytest.raises(gj.InputError, match="Target 'short': The target has 2 points"):
        gj.design(model, {"fine": target, "short": gj.Target([1, 2], 0.1)})
    with pytest.raises(gj.InputError, match=r"Target 1: .* not str"):
        gj.design(model, [target, "wanted.csv"])
    with pytest.raises(gj.InputError, match="number of targets"):
        gj.design(model, [target] * 10_001)


def test_no_targets_give_no_results(model):
    assert (gj.design(model, []), gj.design(model, {})) == ([], {})
