"""A trained generator, with what is known about it."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from flax import nnx
from jaxtyping import Array, Bool, Float

from guidejax.errors import InputError, require_count
from guidejax.storage.files import FilePath
from guidejax.storage.trees import stored_as
from guidejax.thermal import saving
from guidejax.thermal.checks import require_dimensions
from guidejax.thermal.conditions import Condition
from guidejax.thermal.ellipsoid_generator import noise_size
from guidejax.thermal.ellipsoids import LEAST_GAP
from guidejax.thermal.fem import DIRECTIONS
from guidejax.thermal.fields import Field, field_properties
from guidejax.thermal.generators import Architecture, Generator, draw_images, lay_out
from guidejax.thermal.reach import Coverage, Reach

DEFAULT_PORES = 4
_SHIPPED = {2: "images.gjx", 3: "volumes.gjx"}

Latent = Float[Array, " latent"]


@stored_as("thermal setting")
@dataclass(frozen=True)
class Setting:
    """The part of a request that is not in the latent vector.

    Attributes:
        pores: How many ellipses or ellipsoids are drawn, or None for pores of any shape.
        gap: The least distance between them, in pixels.
        has_porosity: Whether the latent vector ends with a porosity.
    """

    pores: int | None
    pore_conductivity: float = 0.0
    gap: float = LEAST_GAP
    has_porosity: bool = False


@dataclass(frozen=True, eq=False)
class ThermalModel:
    """A generator of microstructures, set to one count of pores, second phase and gap.

    Its latent vector is the conductivities that the image would have with empty pores, then
    standard normal noise, and then the porosity if one is asked for.

    Attributes:
        learnt_from: The examples, for mixed data. Otherwise, just their reach.
        history: The mean relative error of one-shot images, by FEM, during training.
    """

    generator: Generator
    architecture: Architecture
    learnt_from: Coverage | Reach
    history: pd.DataFrame
    setting: Setting

    @property
    def pores(self) -> int | None:
        """How many ellipses or ellipsoids it draws, or None for pores of any shape."""
        return self.setting.pores

    @property
    def dimensions(self) -> int:
        """2 for images, 3 for volumes."""
        return self.architecture.dimensions

    @property
    def latent_size(self) -> int:
        """The length of a latent vector."""
        return self.dimensions + self._noise_size + self.setting.has_porosity

    @cached_property
    def reach(self) -> Reach:
        """The conductivities that it can be asked for, as they would be with empty pores."""
        if isinstance(self.learnt_from, Reach):
            return self.learnt_from
        return self.learnt_from.reach(
            self.pores or 0, self.setting.pore_conductivity, self.setting.gap
        )

    def set_to(self, **changes: Any) -> ThermalModel:
        """The same generator with some fields of its `Setting` changed."""
        setting = replace(self.setting, **changes)
        if "pores" in changes:
            require_count("pores", setting.pores, most=self.architecture.pores or 0)
        return self if setting == self.setting else replace(self, setting=setting)

    def draw(self, latents: Float[np.ndarray, "n latent"]) -> Bool[np.ndarray, "n *sides"]:
        """The image or volume of each latent vector."""
        rows = np.asarray(latents, np.float32)
        if rows.ndim != 2:
            raise InputError(
                f"draw takes a row for each latent vector, not the shape {rows.shape}. For one "
                "vector, use draw([latent])[0]."
            )
        return draw_images(self.generator, *self.inputs(rows))

    def field(self, latent: Latent) -> Field:
        """One latent vector's smooth field, positive in the solid. A pure JAX function."""
        return lay_out(self.generator, *self.inputs(jax.numpy.asarray(latent))).field()

    def conductivity(self, latent: Latent) -> Float[Array, " d"]:
        """The conductivities of one latent vector's binary image, by FEM. Pure, differentiable."""
        return field_properties(self.field(latent), self.setting.pore_conductivity)[:-1]

    def inputs(self, latents: Any) -> tuple[Any, Condition]:
        """The generator's noise and condition for latent vectors `(..., latent)`."""
        if latents.shape[-1:] != (self.latent_size,):
            raise InputError(
                f"This model's latent vectors have {self.latent_size} entries, and these have the "
                f"shape {latents.shape}. For a result of generate, use its own .model."
            )
        xp, setting = latents.__array_namespace__(), self.setting
        ones = xp.ones_like(latents[..., 0])
        condition = Condition(
            empty_conductivity=latents[..., : self.dimensions],
            porosity=latents[..., -1] * setting.has_porosity,
            pore_conductivity=ones * setting.pore_conductivity,
            gap=ones * setting.gap,
            pore_count=ones * (self.pores or 0),
        )
        noise = latents[..., self.dimensions : self.dimensions + self._noise_size]
        # The noise of pores that do not exist is 0.
        unused = (0, self.generator.noise_size - self._noise_size)
        return xp.pad(noise, [(0, 0)] * ones.ndim + [unused]), condition

    def latents(self, noise: np.ndarray, conditions: Condition) -> Float[np.ndarray, "n latent"]:
        """The inverse of `inputs`."""
        parts = conditions.empty_conductivity, noise[:, : self._noise_size], conditions.porosity
        return np.column_stack(parts)[:, : self.latent_size].astype(np.float32)

    def save(self, path: FilePath) -> None:
        """Write one `.gjx` file, atomically."""
        content = {
            "architecture": self.architecture,
            "learnt_from": self.learnt_from,
            "history": self.history.to_numpy(float),
            "setting": self.setting,
        }
        saving.write(path, saving.MODEL, content, self.generator)

    @property
    def _noise_size(self) -> int:
        """The noise that this count of pores reads, which may be less than the generator takes."""
        if self.pores is None:
            return self.generator.noise_size
        return noise_size(self.dimensions, self.pores)


def load(source: FilePath | int = DEFAULT_PORES, *, dimensions: int = 2) -> ThermalModel:
    """A model from its file, or the shipped one of images or volumes, set to 1 to 16 pores."""
    if isinstance(source, Integral):
        require_dimensions(dimensions)
        return _shipped(dimensions).set_to(pores=source)
    with saving.read(str(source), saving.MODEL) as saved:
        if saved["version"] == 1:
            saved = _from_format_1(saved)
        architecture = saved["architecture"]
        blank = jax.eval_shape(lambda: architecture.generator(nnx.Rngs(0)))
        generator = saving.with_weights(blank, saved["weights"])
        history = history_table(saved["history"], architecture.dimensions)
        return ThermalModel(
            generator, architecture, saved["learnt_from"], history, saved["setting"]
        )


def _from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has only images, with empty pores and one count of them."""
    return saved | {
        "architecture": Architecture(saved["pores"], saved["resolution"]),
        "learnt_from": Reach(saved["reach"].reshape(-1, 2)),
        "setting": Setting(saved["pores"]),
    }


@cache
def _shipped(dimensions: int) -> ThermalModel:
    return load(Path(__file__).parent / "weights" / _SHIPPED[dimensions])


def history_table(rows: Any, dimensions: int) -> pd.DataFrame:
    """Rows of a step and its errors, with their names."""
    columns = ["step", *(f"{name}_error" for name in DIRECTIONS[:dimensions])]
    return pd.DataFrame(np.reshape(rows, (-1, len(columns))), columns=columns).astype({"step": int})
