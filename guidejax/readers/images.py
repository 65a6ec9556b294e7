"""Users' images and volumes, as arrays in which true is solid."""

import re
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from guidejax.errors import InputError
from guidejax.readers.messages import refusal
from guidejax.readers.pages import read_pages, require_one_stack
from guidejax.readers.shades import Mask, Shades, Solid, read_labels, shades_of
from guidejax.storage.files import FilePath

SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg")

Volume = Bool[np.ndarray, "slices rows columns"]


def read_image(path: FilePath, solid: Solid = None) -> Mask:
    """One segmented image, as it is displayed or as the boolean array that it was; true is solid.

    Args:
        solid: Which pixels are solid: a grey level (`255`), a colour (`"#ff0000"`), `"white"`,
            `"black"`, `"transparent"`, a threshold (`">128"`), or several of these. It may be
            left out for black and white, or 0 and 1, where white or 1 is solid. Any other image
            raises an error that lists its labels.
    """
    images = read_images([path], solid)
    if len(images) > 1:
        raise InputError(f"{path} holds {len(images)} images. Read them with read_images.")
    return next(iter(images.values()))


def read_images(sources: FilePath | Iterable[FilePath], solid: Solid = None) -> dict[str, Mask]:
    """Every page of some files, and of the images in some folders, by name. See `read_image`."""
    files = [file for source in _paths(sources) for file in _files(source)]
    return {name: mask for pages in _masks(files, solid).values() for name, mask in pages.items()}


def read_volume(path: FilePath, solid: Solid = None) -> Volume:
    """One segmented volume `(z, y, x)`: a TIFF stack, a `.npy` file or a folder of slices.

    Slices are in the order of the numbers in their names. `solid` is as in `read_image`.
    """
    volumes = read_volumes([path], solid)
    if len(volumes) > 1:
        raise InputError(f"{path} holds {len(volumes)} volumes. Name one of them.")
    return next(iter(volumes.values()))


def read_volumes(sources: FilePath | Iterable[FilePath], solid: Solid = None) -> dict[str, Volume]:
    """Volumes by name. A folder holds either the slices of one, or stacks that are each one."""
    volumes: dict[str, Volume] = {}
    for source in _paths(sources):
        files = _masks(sorted(_files(source), key=_numbered), solid)
        for file in files:
            require_one_stack(file)
        if all(len(pages) > 1 for pages in files.values()):
            volumes |= {str(file): _stacked(pages) for file, pages in files.items()}
        elif any(len(pages) > 1 for pages in files.values()):
            raise InputError(f"{source} holds both stacks and single slices. Name the stacks.")
        elif len(files) == 1:
            raise InputError(
                f"{source} holds one image, and not a volume. Give a TIFF stack, a .npy file of "
                "three axes, or the folder that holds the slices."
            )
        else:
            slices = {name: mask for pages in files.values() for name, mask in pages.items()}
            volumes[str(source)] = _stacked(slices)
    return volumes


def _paths(sources: FilePath | Iterable[FilePath]) -> list[Path]:
    return list(map(Path, [sources] if isinstance(sources, str | PathLike) else sources))


def _files(source: Path) -> list[Path]:
    """The file itself, or the images in a folder."""
    if not source.is_dir():
        return [source]
    files = [
        file
        for file in sorted(source.iterdir())
        if file.suffix.lower() in SUFFIXES and not file.name.startswith(".") and file.is_file()
    ]
    if not files:
        raise InputError(f"{source} holds no images ({', '.join(SUFFIXES)}).")
    return files


def _masks(files: list[Path], solid: Solid) -> dict[Path, dict[str, Mask]]:
    """The solid pixels in each file's pages, by name. Each label must stand on some page."""
    labels = read_labels(solid)
    unseen, first = set(labels), None
    masks: dict[Path, dict[str, Mask]] = {path: {} for path in files}
    for path in masks:
        for name, page in read_pages(path).items():
            if page.is_shown_inverted and {"white", "black"} & set(labels):
                raise refusal(
                    f"{name} is a boolean array whose True is shown as black, so white and black "
                    "could mean either phase. Give 1 for True or 0 for False with --solid."
                )
            shades = shades_of(page.pixels)
            first = first or (name, shades)
            found = {label: shades.select(label) for label in labels or [_white(name, shades)]}
            unseen -= {label for label, mask in found.items() if mask.any()}
            masks[path][name] = np.any(list(found.values()), 0)
    if unseen and first:
        name, shades = first
        raise InputError(
            f"No pixel is {' or '.join(sorted(unseen))}. {name} has {shades.describe()}."
        )
    return masks


def _white(name: str, shades: Shades) -> str:
    """The label that is solid when none is given, which only a black and white image has."""
    if np.all(shades.select("white") | shades.select("black")):
        return "white"
    raise refusal(
        f"Which pixels are solid? {name} has {shades.describe()}. Say which with --solid."
    )


def _numbered(path: Path) -> list[int | str]:
    """A key by which slice-2 comes before slice-10."""
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _stacked(slices: dict[str, Mask]) -> Volume:
    first, shape = next((name, mask.shape) for name, mask in slices.items())
    for name, mask in slices.items():
        if mask.shape != shape:
            raise InputError(f"{name} and {first} differ in size, so they are not one volume.")
    return np.stack(list(slices.values()))
