"""`jax.jit`, with the options that suit the backend. No global setting is changed."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state

# LLVM's higher levels double the wait and run no faster; XLA leaves AVX-512 unused unless asked.
CPU_OPTIONS = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}


def tracing() -> bool:
    """Whether the caller is inside `jit`, `vmap` or another of JAX's transformations."""
    with jax.core.eval_context():
        outside = get_opaque_trace_state()
    return get_opaque_trace_state() != outside


def jit(function: Callable[..., Any], **settings: Any) -> Callable[..., Any]:
    """Compile a function of positional arguments. It may be called inside another."""

    @cache  # Not yet: asking for the backend would start it on import.
    def compiled(plain: bool) -> Callable[..., Any]:
        options = CPU_OPTIONS if jax.default_backend() == "cpu" and not plain else None
        return jax.jit(function, compiler_options=options, **settings)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        # JAX refuses options inside another `jit`.
        return compiled(tracing() or jax.config.read("jax_disable_most_optimizations"))(*arguments)

    return call
