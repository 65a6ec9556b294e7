import jax
import pytest


@pytest.fixture
def quick_compilation():
    """For programs that run only briefly, where optimising the code would take most of the time."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
