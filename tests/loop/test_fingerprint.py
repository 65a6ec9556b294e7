import os
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from guidejax.loop.fingerprint import fingerprint

SOURCE = """
import functools, math, threading, numpy as np
REYNOLDS, TABLE, LOCK = {"value": 1e5}, np.arange(3.0), threading.Lock()

class Wing:
    def __init__(self, span):
        self.span, self.tags = span, {"a", "b", "c"}

    def lift(self, angle):
        return self.span * math.sin(angle)

@functools.cache
def helper(angle, power=2):
    return wing.lift(angle) ** power

wing = Wing(7)

def simulate(design):
    with LOCK:
        return [helper(a) * REYNOLDS["value"] for a in TABLE if design in {"x", "y", "z"}]
"""


def of(source):
    exec(source, names := {"__name__": "__main__"})
    return fingerprint(names["simulate"])


@pytest.mark.slow
def test_it_is_the_same_in_a_new_process_and_after_a_comment(tmp_path):
    ending = "from guidejax.loop.fingerprint import fingerprint; print(fingerprint(simulate))"
    (tmp_path / "job.py").write_text(f"# A comment.\n{SOURCE}\n{ending}")
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, tmp_path / "job.py"], env=environment)
    assert printed.decode().strip() == of(SOURCE)


@pytest.mark.parametrize(
    "edit", [("1e5", "2e5"), ("3.0", "4.0"), ("sin", "cos"), ("=2", "=3"), ("(7)", "(8)")]
)
def test_it_follows_the_values_and_the_code_that_a_function_refers_to(edit):
    assert of(SOURCE.replace(*edit)) != of(SOURCE)


def test_it_sees_through_jit_and_asks_nothing_of_a_proxy():
    class Engine:
        __module__ = "subprocess"

        def __getattr__(self, name):
            pytest.fail(f"{name} was passed on to the engine.")

    def solver(scale, engine):
        return jax.jit(lambda design: engine.solve(scale * design))

    engine = Engine()
    assert len({fingerprint(solver(jnp.full(2, scale), engine)) for scale in (1, 1, 2)}) == 2


def test_it_tells_bound_arguments_and_library_functions_apart():
    functions = partial(np.round, decimals=1), partial(np.round, decimals=2), np.sin, np.cos
    assert len(set(map(fingerprint, functions))) == 4


@pytest.mark.parametrize(
    ("line", "call"), [("from physics import lift", "lift"), ("import physics", "physics.lift")]
)
def test_it_follows_a_lazy_import(tmp_path, monkeypatch, line, call):
    def with_slope(slope, keyword):
        (tmp_path / "physics.py").write_text(f"def lift(angle): return {slope} * angle")
        try:
            return of(f"{keyword}{line}\ndef simulate(design): return {call}(design)")
        finally:
            sys.modules.pop("physics", None)

    monkeypatch.syspath_prepend(tmp_path)
    assert with_slope(2, "lazy ") == with_slope(2, "lazy ") != with_slope(30, "lazy ")
