"""A trained generator, with what is known about it, and its file."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import nnx
from jaxtyping import Array, Bool, Float

from guidejax.runtime.batching import batch_map
from guidejax.storage.archive import read_archive, write_archive
from guidejax.storage.files import FilePath
from guidejax.thermal.data import require_pore_count
from guidejax.thermal.fields import Field, field_conductivity
from guidejax.thermal.generators import Generator, Layout, build_generator
from guidejax.thermal.measurement import TOLERANCE, map_solves
from guidejax.thermal.reach import Reach

HISTORY_COLUMNS = ["step", "kx_error", "ky_error"]
_FORMAT = "guidejax thermal model", 1

Latent = Float[Array, " latent"]


@dataclass(frozen=True, eq=False)
class ThermalModel:
    """A generator of microstructures.

    Its latent vector is the condition (kx, ky), then standard normal noise.

    Attributes:
        pores: How many ellipses it draws, or None for pores of any shape.
        resolution: The side of the fields on which it was trained.
        history: The mean relative error of one-shot images, by FEM, during training.
    """

    generator: Generator
    pores: int | None
    resolution: int
    reach: Reach
    history: pd.DataFrame

    @property
    def latent_size(self) -> int:
        """The length of a latent vector."""
        return 2 + self.generator.noise_size

    def draw(self, latents: Float[np.ndarray, "n latent"]) -> Bool[np.ndarray, "n 128 128"]:
        """The image of each latent vector."""
        return draw_images(self.generator, latents)

    def field(self, latent: Latent) -> Field:
        """One latent vector's smooth field, positive in the solid. A pure JAX function."""
        return lay_out(latent, self.generator).field()

    def conductivity(self, latent: Latent) -> Float[Array, " 2"]:
        """kx and ky of one latent vector's binary image, by FEM. Pure and differentiable."""
        return field_conductivity(self.field(latent), TOLERANCE)

    def save(self, path: FilePath) -> None:
        """Write one `.gjx` file, atomically."""
        arrays = {"reach": self.reach.corners, "history": self.history.to_numpy(float)}
        content = {"pores": self.pores, "resolution": self.resolution}
        write_archive(path, *_FORMAT, content, arrays | named_leaves(self.generator))


def load(source: FilePath | int = 4) -> ThermalModel:
    """A model from its file, or the shipped one for 1, 2, 4 or 8 pores."""
    if isinstance(source, Integral):
        require_pore_count(source)
        return _shipped(int(source))
    with read_archive(str(source), *_FORMAT) as (content, arrays):
        pores, resolution = content["pores"], content["resolution"]
        blank = jax.eval_shape(lambda: build_generator(pores, resolution, nnx.Rngs(0)))
        history = history_table(arrays["history"])
        reach = Reach(arrays["reach"].reshape(-1, 2))
        return ThermalModel(fill_leaves(blank, arrays), pores, resolution, reach, history)


@cache
def _shipped(pores: int) -> ThermalModel:
    return load(Path(__file__).parent / "weights" / f"pores-{pores}.gjx")


def history_table(rows: Any) -> pd.DataFrame:
    """Rows of step and errors, with their names."""
    return pd.DataFrame(np.reshape(rows, (-1, 3)), columns=HISTORY_COLUMNS).astype({"step": int})


def lay_out(latent: Latent, generator: Generator) -> Layout:
    """Run the generator, at a precision that draws the same image on any device."""
    with jax.default_matmul_precision("highest"):
        return generator(latent[2:], latent[:2])


def draw_images(generator: Generator, latents: Any) -> Bool[np.ndarray, "n 128 128"]:
    """The binary image of each latent vector."""
    return batch_map(_draw, np.asarray(latents, np.float32), generator, chunk=4, vectorised=True)


def _draw(latents: Float[Array, "n latent"], generator: Generator) -> Bool[Array, "n 128 128"]:
    return map_solves(lambda latent: lay_out(latent, generator).field() > 0, latents)


def named_leaves(tree: Any) -> dict[str, Array]:
    """A pytree's arrays, by their paths."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def fill_leaves(blank: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Undo `named_leaves`, given a pytree of the same shapes."""

    def fill(path: Any, leaf: Any) -> Array:
        array = arrays[_name(path)]
        if array.shape != leaf.shape or not np.isfinite(array).all():
            raise ValueError(f"{_name(path)} has the wrong shape or is not finite")
        return jnp.asarray(array, leaf.dtype)

    return jax.tree.map_with_path(fill, blank)


def _name(path: Any) -> str:
    return "weights/" + jax.tree_util.keystr(path, simple=True, separator="/")
