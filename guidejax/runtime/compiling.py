"""`jax.jit`, with the options that suit the backend. No global setting is changed."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax

# LLVM's higher levels double the wait and run no faster; XLA leaves AVX-512 unused unless asked.
CPU_OPTIONS = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}


def jit(function: Callable[..., Any], **settings: Any) -> Callable[..., Any]:
    """For a whole program, called from the host: JAX refuses options inside another `jit`."""

    @cache  # Not yet: asking for the backend would start it on import.
    def compiled(hasty: bool) -> Callable[..., Any]:
        options = CPU_OPTIONS if jax.default_backend() == "cpu" and not hasty else None
        return jax.jit(function, compiler_options=options, **settings)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return compiled(jax.config.read("jax_disable_most_optimizations"))(*arguments)

    return call
