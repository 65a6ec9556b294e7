import gc
import os
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import guidejax as gj

# Workers and subprocesses share an accelerator, so none may claim most of its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# The workers fill the cores, where threads of BLAS would only spin in each other's way.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# The tests' own programs are compiled as the library's are, and garbage is collected as seldom.
os.environ["XLA_FLAGS"] = f"--xla_backend_optimization_level=1 {os.environ.get('XLA_FLAGS', '')}"
gc.set_threshold(200_000)

GRID = np.linspace(0, 1, 12)
LONGEST_FILES = "test_samplers.py", "test_training.py", "test_hosts.py", "test_surrogates.py"


def pytest_collection_modifyitems(items):
    """The longest files go first, so that the workers end together."""
    items.sort(key=lambda item: item.path.name not in LONGEST_FILES)


@pytest.fixture(scope="session", autouse=True)
def compile_cache(tmp_path_factory):
    """One cache for all workers and subprocesses, and never the user's own."""
    base = tmp_path_factory.getbasetemp()
    folder = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def decay(x, grid=GRID):
    return x[..., :1] * np.exp(-3 * x[..., 1:2] * grid) + 0.3 * x[..., 2:3] * grid - 0.5


@pytest.fixture(scope="session")
def simulate():
    """The truth behind `runs`, without their noise."""
    return lambda designs: decay(np.asarray(designs, float))


@pytest.fixture(scope="session")
def runs():
    rng = np.random.default_rng(0)
    designs = rng.uniform(0.5, 1.5, (120, 3))
    return gj.Dataset(designs, decay(designs) + 0.01 * rng.normal(size=(120, 1)), GRID)


@pytest.fixture(scope="session")
def model(runs):
    return gj.fit(runs, gj.GP())


@pytest.fixture(scope="session")
def target():
    return gj.Target(decay(np.array([1.1, 0.9, 1.0])), 0.05, GRID)


@pytest.fixture(scope="session")
def line_model():
    """y = a + b x, known to within independent noise of 0.02."""
    grid = np.linspace(0, 1, 4)

    def line(x):
        return x[0] + x[1] * grid, 0.02**2 * jnp.eye(4)

    return gj.Model.from_function(line, gj.Space({"a": (0, 1), "b": (0, 1)}), grid)


@pytest.fixture
def quick_compilation():
    """For programs that run only briefly, where optimising the code would take most of the time."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture
def brief_calibration(monkeypatch):
    """For tests that check no probability against its outcomes. A small fit is mostly this."""
    monkeypatch.setattr("guidejax.model.fitting.training.BANDS", 256)


@pytest.fixture
def compilations():
    """A list that grows by one with each function that JAX traces and lowers."""
    events = []

    def listen(event, *_, **__):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def command(monkeypatch, capsys):
    """Run the command line in this process. Returns the exit code, stdout and stderr."""
    from guidejax.cli.main import run

    def call(*arguments):
        monkeypatch.setattr("sys.argv", ["guidejax", *map(str, arguments)])
        monkeypatch.setattr("guidejax.runtime.heartbeat.LINE_SECONDS", 3600)
        monkeypatch.setattr("warnings.formatwarning", warnings.formatwarning)
        with pytest.raises(SystemExit) as stop:
            run()
        return stop.value.code, *capsys.readouterr()

    return call
