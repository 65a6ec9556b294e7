"""The file from which a stopped training run resumes."""

import hashlib
from typing import NamedTuple

import numpy as np

from guidejax.errors import InputError
from guidejax.storage.files import FilePath
from guidejax.thermal import saving
from guidejax.thermal.adversarial import State
from guidejax.thermal.data import Microstructures
from guidejax.thermal.generators import Architecture


class Run(NamedTuple):
    """What a run must share with a checkpoint to resume it. The names are part of the format.

    Attributes:
        images: A digest of them.
        generator: The count of ellipses, or None for a field.
    """

    images: str
    generator: int | None
    steps: int
    physics: float
    rotate: bool
    seed: int

    @classmethod
    def of(
        cls,
        data: Microstructures,
        architecture: Architecture,
        steps: int,
        physics: float,
        rotate: bool,
        seed: int,
    ) -> Run:
        """From the arguments of `train`."""
        digest = hashlib.sha256(np.packbits(data.images).tobytes()).hexdigest()
        return cls(digest, architecture.pores, int(steps), float(physics), bool(rotate), int(seed))


def write_checkpoint(path: FilePath, run: Run, state: State, history: list[list[float]]) -> None:
    """Replace the checkpoint, atomically."""
    saving.write(path, saving.CHECKPOINT, run._asdict() | {"history": np.array(history)}, state)


def read_checkpoint(
    path: FilePath, run: Run, blank: State, *, is_simulated: bool
) -> tuple[State, list[list[float]]]:
    """The state, in the shapes of `blank`, and the history so far."""
    with saving.read(path, saving.CHECKPOINT) as saved:
        if saved["version"] == 1 and is_simulated:
            # The `dataset` that went with format 1 gave other images for the same call.
            saved["images"] = run.images
        if changed := [name for name, value in run._asdict().items() if saved[name] != value]:
            raise InputError(
                f"{path} is the checkpoint of a run with other settings ({', '.join(changed)}). "
                "Repeat those to resume it, or delete it to start afresh."
            )
        return saving.with_weights(blank, saved["weights"]), saved["history"].tolist()
