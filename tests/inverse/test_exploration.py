"""Search and sampling as one program, as a user traces it and as an accelerator runs it."""

from importlib import import_module

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import guidejax as gj
from guidejax.inverse.exploration import explore_together
from guidejax.runtime.seeds import key_from

# One point and few particles keep the whole program quick to compile.
MODEL = gj.Model.from_function(
    lambda x: (x[:1] + x[1:] ** 2, jnp.eye(1) * 0.005**2), gj.Space({"a": (0, 1), "b": (0, 1)}), [0]
)
EASY, NARROW, FAR = gj.Target([0.8], 0.6), gj.Target([0.8], 0.02), gj.Target([9], 0.1)
UNSURE = gj.Target([0.8], 0.005)  # At best 68%.
SAMPLER = gj.SMC(80)
# Imported before any is patched, or one would keep another's stand-in for good.
ASKERS = [
    import_module(f"guidejax.{name}")
    for name in ("inverse.design", "inverse.solving", "runtime.control")
]


@pytest.fixture
def transfers(monkeypatch):
    """Run as on an accelerator. The list grows each time that the host waits for arrays."""
    waits, device_get = [], jax.device_get

    def counted(tree):
        waits.append(tree)
        return device_get(tree)

    for module in ASKERS:
        monkeypatch.setattr(module, "on_accelerator", lambda: True)
    monkeypatch.setattr(jax, "device_get", counted)
    # A batch is then as wide as there, and one call.
    monkeypatch.setattr(
        "guidejax.runtime.batching._widened", lambda chunk, _: 2 if chunk == 1 else 256
    )
    return waits


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compilation")
def test_an_accelerator_takes_targets_as_one_batch_and_is_seldom_waited_for(
    transfers, compilations
):
    easy, narrow = gj.design(MODEL, [EASY, NARROW], 1, sampler=SAMPLER)
    assert len([tree for tree in transfers if hasattr(tree, "status")]) == 1
    assert easy.diagnostics["stages"] == 1 < narrow.diagnostics["stages"]
    assert abs(narrow.draws.a + narrow.draws.b**2 - 0.8).max() < 0.045
    compilations.clear()
    for target in (EASY, NARROW):
        transfers.clear()
        assert gj.design(MODEL, target, 1, sampler=SAMPLER).found
        assert len(transfers) <= 10
    posteriors = [gj.posterior(MODEL, target, points=SAMPLER.points) for target in (FAR, UNSURE)]
    far, unsure = explore_together(posteriors, key_from(0), SAMPLER, gj.PSO(), [0.01, 0.9])
    assert (far.status, unsure.status) == (gj.Status.OUT_OF_REACH, gj.Status.IMPROBABLE)
    assert not far.draws.positions.any()
    assert not compilations


@pytest.mark.parametrize("sampler", [SAMPLER, gj.HMC(2, 20, 4)], ids=["SMC", "HMC"])
@pytest.mark.slow
@pytest.mark.usefixtures("quick_compilation")
def test_shapes_are_fixed_under_vmap_with_constraints_and_labels(sampler):
    space = gj.Space({"a": (0, 1), "b": [0.1, 0.5, 0.9]}, ["a < b"])
    posterior, keys = gj.posterior(MODEL, EASY, space), jax.random.split(jax.random.key(0), 3)
    found = jax.eval_shape(jax.vmap(lambda key: gj.explore(posterior, key, sampler)), keys)
    assert found.status.shape == (3,)
    assert found.draws.positions.shape == ((3, 8, 10, 2) if sampler is SAMPLER else (3, 2, 4, 2))


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compilation")
def test_the_climb_to_the_top_is_one_program_too(monkeypatch):
    shapes = []

    def traced_too(program, *arguments):
        shapes.append(eqx.filter_eval_shape(program, *arguments).visited.position.shape)
        return program(*arguments)

    monkeypatch.setattr("guidejax.inverse.selection.run_program", traced_too)
    result = gj.design(MODEL, UNSURE, 30, sampler=SAMPLER)
    assert shapes == [(5120, 2)]
    assert len(result.designs) == 30
    assert result.probability.min() > 0.5


def test_a_sampler_that_needs_the_host_is_refused_under_jit():
    class OnHost(gj.Sampler):
        def sample(self, density, starts, key):
            return gj.Draws(np.asarray(starts)[None])

    posterior = gj.posterior(MODEL, EASY)
    with pytest.raises(gj.InputError, match="OnHost cannot run under jit"):
        jax.jit(lambda key: gj.explore(posterior, key, OnHost()))(jax.random.key(0))


@pytest.mark.slow
def test_the_status_says_how_it_ended():
    def status(target, least):
        posterior = gj.posterior(MODEL, target, points=SAMPLER.points)
        return gj.explore(posterior, jax.random.key(0), SAMPLER, min_probability=least).status

    assert status(UNSURE, 0.1) == gj.Status.FOUND
    assert status(UNSURE, 0.9) == gj.Status.IMPROBABLE
    assert status(FAR, 0.1) == gj.Status.OUT_OF_REACH
