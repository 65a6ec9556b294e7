import os
import subprocess
import sys

import jax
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


def test_several_devices_agree_with_one():
    program = (
        "import jax, numpy as np; from guidejax.runtime.batching import batch_map;"
        "f = lambda x, key: x + jax.random.normal(key);"
        "print(jax.device_count(), *batch_map(f, np.ones(11), chunk=2, key=jax.random.key(0)))"
    )
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment).split()
    alone = batch_map(noisy, np.ones((11, 1)), 1, chunk=4, key=jax.random.key(0))["sum"]
    np.testing.assert_allclose(np.array(output, float), [3, *alone], atol=1e-6)
