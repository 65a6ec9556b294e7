import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np

from guidejax.cli import cache
from guidejax.runtime import batching
from guidejax.runtime.memo import stored_in
from guidejax.sampling.base import Linearised

PROGRAM = """
from guidejax.cli.cache import compile_cache
with compile_cache():
    import jax, numpy, pathlib
    negative = jax.jit(lambda x: -x)
    negative(numpy.ones(1))
    (entry,) = pathlib.Path(jax.config.jax_compilation_cache_dir).glob("*-cache")
    entry.write_bytes(torn := entry.read_bytes()[:100])
    jax.clear_caches()
    assert negative(numpy.ones(1)) == -1
    assert len(entry.read_bytes()) > len(torn)
"""


def test_a_torn_entry_is_replaced_without_a_word(tmp_path):
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    ended = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=os.environ | settings, capture_output=True, text=True
    )
    assert (ended.returncode, "Warning" in ended.stderr) == (0, False), ended.stderr


def test_its_own_cache_keeps_the_latest_entries_within_the_limit(command, tmp_path, monkeypatch):
    (folder := tmp_path / "compiled").mkdir()
    for name, used, made in ("a", 1, 1), ("b", 9, 2), ("c", 3, 3), ("d", 4, 4):
        (folder / f"{name}-cache").write_bytes(bytes(100))
        os.utime(folder / f"{name}-cache", (used, made))
    monkeypatch.setattr(cache, "MAX_BYTES", 250)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(folder))
    command("--help")
    assert len(list(folder.iterdir())) == 4
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path)
    command("--help")
    assert sorted(path.name for path in folder.iterdir()) == ["b-cache", "d-cache"]


TRACED = []


def power(x, key, exponent, scale):
    TRACED.append(exponent)
    return Linearised(scale * x**exponent, jax.random.uniform(key), None, [jnp.sum(x)])


def test_a_trace_is_replayed_only_for_the_same_constants_and_shapes(tmp_path):
    def afresh(exponent, scale, width=2):
        """As in a new process."""
        batching._compile.cache_clear()
        batching._on_chunk.cache_clear()
        TRACED.clear()
        items, key = np.full((3, width), 2.0), jax.random.key(0)
        return batching.batch_map(power, items, exponent, np.float32(scale), chunk=2, key=key)

    plain = afresh(2, 1)
    with stored_in(tmp_path):
        for traced in [2], []:
            found = afresh(2, 1)
            assert (TRACED, type(found)) == (traced, Linearised)
            jax.tree.map(np.testing.assert_array_equal, found, plain)
        assert (afresh(2, 5).residuals.max(), TRACED) == (20, [])
        assert (afresh(3, 1).residuals.max(), TRACED) == (8, [3])
        assert (afresh(2, 1, width=4).residuals.shape, TRACED) == ((3, 4), [2])
        for entry in tmp_path.iterdir():
            entry.write_bytes(entry.read_bytes()[:-9])
        for traced in [2], []:
            assert (afresh(2, 1).residuals.max(), TRACED) == (4, traced)


def layers(item):
    return {0: 2 * item}  # Flax numbers its layers so, and JAX cannot store such a tree.


def test_a_trace_that_cannot_be_stored_is_made_again(tmp_path):
    for _ in range(2):
        batching._compile.cache_clear()
        with stored_in(tmp_path):
            assert batching.batch_map(layers, np.arange(3.0), chunk=2)[0].tolist() == [0, 2, 4]
