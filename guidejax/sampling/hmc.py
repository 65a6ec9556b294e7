"""Hamiltonian Monte Carlo with ChEES adaptation."""

from typing import Any, ClassVar

import blackjax
import jax
import jax.numpy as jnp
import optax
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

LEARNING_RATE = 0.1  # Of the trajectory's length.
MASS_WINDOW = 0.25  # The last share of the warm-up, from which the mass is estimated.


class HMC(GradientChains):
    """Jittered HMC, whose step size, trajectory length and mass are tuned across chains.

    Args:
        leapfrogs: The most steps in a trajectory.
    """

    group: ClassVar[int] = 8
    cpu_chains: ClassVar[int] = 16
    chains: int | None = None
    warmup: int = 200
    draws: int = 200
    leapfrogs: int = 48

    def __check_init__(self) -> None:
        require_count("leapfrogs", self.leapfrogs, 1, 2**16)

    def adapt(
        self, density: Density, positions: Positions, key: PRNGKeyArray
    ) -> tuple[Positions, PyTree]:
        # ChEES takes one density for the group, so the group shares its discrete values for now.
        positions = jnp.where(density.discrete.any(), positions[0], positions)
        adaptation = blackjax.chees_adaptation(
            softened(density, positions[0]),
            len(positions),
            max_leapfrog_steps=self.leapfrogs,
            mass_matrix_estimation="diagonal",
            mass_matrix_window_fraction=MASS_WINDOW,
            adaptation_info_fn=get_filter_adapt_info_fn(),
        )
        (states, tuned), _ = adaptation.run(
            key, positions, FIRST_STEP_SIZE, optax.adam(LEARNING_RATE), self.warmup
        )
        length = jnp.clip(tuned["integration_steps_params"][0], 1, self.leapfrogs)
        tuning = tuned["step_size"], tuned["inverse_mass_matrix"], length
        each = jax.tree.map(lambda leaf: jnp.repeat(leaf[None], len(positions), axis=0), tuning)
        return jnp.where(density.discrete, positions, states.position), each

    def kernel(self, log_density: LogDensity, tuning: PyTree) -> Any:
        step_size, inverse_mass, length = tuning

        def leapfrogs(key: PRNGKeyArray) -> Array:
            return jnp.ceil(length * (1 - jax.random.uniform(key))).astype(int)

        return blackjax.dynamic_hmc(
            log_density, step_size, inverse_mass, integration_steps_fn=leapfrogs
        )
