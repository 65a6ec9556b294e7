import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from guidejax.runtime.batching import batch_map


def noisy(x, key, gain):
    return {"sum": gain * x.sum() + jax.random.normal(key), "x": x}


ITEMS = np.arange(66.0).reshape(33, 2)


@pytest.mark.parametrize("chunk", [1, 8, 64])
def test_answers_do_not_depend_on_the_split(chunk):
    key = jax.random.key(0)
    found = batch_map(noisy, ITEMS, np.float32(2), chunk=chunk, key=key)
    noise = jax.vmap(lambda i: jax.random.normal(jax.random.fold_in(key, i)))(np.arange(33))
    np.testing.assert_allclose(found["sum"], 2 * ITEMS.sum(1) + noise, rtol=1e-6)
    np.testing.assert_array_equal(found["x"], ITEMS)


def test_other_sizes_and_values_do_not_recompile(compilations):
    key = jax.random.key(0)
    batch_map(noisy, ITEMS, np.float32(2), chunk=5, key=key)
    assert compilations
    compilations.clear()
    assert batch_map(noisy, ITEMS[:7], np.float32(3), chunk=5, key=key)["x"].shape == (7, 2)
    assert batch_map(noisy, ITEMS[:0], np.float32(3), chunk=5, key=key)["x"].shape == (0, 2)
    assert not compilations


def width(chunk):
    return jnp.full(len(chunk), len(chunk))


def test_an_accelerator_takes_wide_chunks_of_one_shape(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    widths = [batch_map(width, np.ones(n), chunk=3, vectorised=True)[-1] for n in (2, 7, 1000)]
    assert widths == [3 * 64] * 3
    assert batch_map(width, np.ones(6), chunk=1, vectorised=True)[-1] == 8


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit])
@pytest.mark.parametrize("share", [0, 0.4, 1])
def test_items_can_be_skipped_on_the_host_and_inside_a_program(transform, share):
    key, only = jax.random.key(0), np.random.default_rng(0).random(33) < share

    def some(items, only):
        return batch_map(noisy, items, np.float32(2), chunk=8, key=key, only=only)["sum"]

    whole = batch_map(noisy, ITEMS, np.float32(2), chunk=8, key=key)["sum"]
    np.testing.assert_allclose(transform(some)(ITEMS, only), whole * only, rtol=1e-6)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="An accelerator's chunks are wider.")
def test_only_a_few_chunks_are_held_at_a_time():
    def extra(count):
        items = np.broadcast_to(np.float32(1), (count, 2**14))
        tracemalloc.start()
        assert batch_map(jnp.sum, items, chunk=4).sum() == items.size
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / items.nbytes

    extra(4)
    assert extra(8192) < 0.1
