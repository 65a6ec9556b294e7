"""The No-U-Turn Sampler."""

from typing import Any, ClassVar

import blackjax
import jax
import jax.numpy as jnp
from blackjax.adaptation.base import get_filter_adapt_info_fn
from jaxtyping import Array, PRNGKeyArray, PyTree

from guidejax.errors import require_count
from guidejax.sampling.base import Density
from guidejax.sampling.chains import (
    FIRST_STEP_SIZE,
    GradientChains,
    LogDensity,
    Positions,
    softened,
)

TARGET_ACCEPTANCE_RATE = 0.75


class NUTS(GradientChains):
    """NUTS with Stan's window adaptation.

    Args:
        depth: The most doublings of a trajectory. A group of chains waits for its deepest.
    """

    group: ClassVar[int] = 4
    cpu_chains: ClassVar[int] = 8
    chains: int | None = None
    warmup: int = 200
    draws: int = 250
    depth: int = 6

    def __check_init__(self) -> None:
        require_count("depth", self.depth, 1, 16)

    def adapt(
        self, density: Density, positions: Positions, key: PRNGKeyArray
    ) -> tuple[Positions, PyTree]:
        def adapt_one(start: Array, key: PRNGKeyArray) -> tuple[Array, PyTree]:
            adaptation = blackjax.window_adaptation(
                blackjax.nuts,
                softened(density, start),
                initial_step_size=FIRST_STEP_SIZE,
                target_acceptance_rate=TARGET_ACCEPTANCE_RATE,
                adaptation_info_fn=get_filter_adapt_info_fn(),
                max_num_doublings=self.depth,
            )
            (state, tuned), _ = adaptation.run(key, start, self.warmup)
            tuning = tuned["step_size"], tuned["inverse_mass_matrix"]
            return jnp.where(density.discrete, start, state.position), tuning

        return jax.vmap(adapt_one)(positions, jax.random.split(key, len(positions)))

    def kernel(self, log_density: LogDensity, tuning: PyTree) -> Any:
        return blackjax.nuts(log_density, *tuning, max_num_doublings=self.depth)
