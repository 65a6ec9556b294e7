"""Users' images and volumes, as arrays in which true is solid."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from jaxtyping import Bool
from PIL import Image, ImageOps, UnidentifiedImageError
from skimage.filters import threshold_otsu

from guidejax.errors import InputError
from guidejax.storage.files import FilePath
from guidejax.storage.inputs import note_input

SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg")
MAX_PAGE_PIXELS = 2**26
MAX_FILE_PIXELS = 2**31
TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_MOST_LABELS = 12
_LIKENESS = 0.8  # A smaller page that correlates so well with the largest is its thumbnail.
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_LABEL = re.compile(rf"[<>]=?{_NUMBER}|{_NUMBER}|#[0-9a-f]{{6}}|white|black|transparent")
_COMPARISONS = {">": np.greater, ">=": np.greater_equal, "<": np.less, "<=": np.less_equal}

Solid = str | float | Iterable[str | float] | None
Mask = Bool[np.ndarray, "rows columns"]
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
    return {name: mask for pages in _read(files, solid).values() for name, mask in pages.items()}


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
        files = _read(sorted(_files(source), key=_numbered), solid)
        for file in files:
            _require_one_stack(file)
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


def _read(files: list[Path], solid: Solid) -> dict[Path, dict[str, Mask]]:
    """Each file's pages, by name."""
    labels = _parse(solid)
    unseen, first = set(labels), None
    images: dict[Path, dict[str, Mask]] = {path: {} for path in files}
    for path in images:
        for name, page in _pages(path):
            first = first or (name, page)
            if page.is_shown_inverted and {"white", "black"} & set(labels):
                raise InputError(
                    f"{name} is a boolean array whose True is shown as black, so white and black "
                    "could mean either phase. Give 1 for True or 0 for False with --solid (solid= "
                    "in Python)."
                )
            masks = {label: page.select(label) for label in labels or [_default(name, page)]}
            unseen -= {label for label, mask in masks.items() if mask.any()}
            images[path][name] = np.any(list(masks.values()), 0)
    if unseen and first:
        name, page = first
        raise InputError(
            f"No pixel is {' or '.join(sorted(unseen))}. {name} has {page.describe()}."
        )
    return images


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


def _require_one_stack(path: Path) -> None:
    """The pages of a TIFF with channels or times would interleave as if they were slices."""
    if not _is_tiff(path):
        return
    with tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
    sides = zip(series.axes, series.shape, strict=True)
    if sum(side > 1 for axis, side in sides if axis not in "YXS") > 1:
        raise InputError(
            f"{path} has the axes {series.axes}, so it holds several stacks. Save one of them."
        )


@dataclass(frozen=True)
class _Page:
    """Grey levels; and for an image in colour, each pixel's 0xRRGGBB. Transparent is NaN."""

    grey: np.ndarray
    white: float
    colour: np.ndarray | None = None
    is_shown_inverted: bool = False

    def select(self, label: str) -> Mask:
        if label == "transparent":
            return np.isnan(self.grey)
        if sign := re.match("[<>]=?", label):
            return _COMPARISONS[sign[0]](self.grey, float(label[sign.end() :]))
        if label.startswith("#"):
            packed = self.grey * 0x010101 if self.colour is None else self.colour
            return packed == int(label[1:], 16)
        level = {"white": self.white, "black": 0}[label] if label.isalpha() else float(label)
        return np.isclose(self.grey, level, rtol=1e-6, atol=0)

    def describe(self) -> str:
        values = self.grey if self.colour is None else self.colour
        labels, counts = np.unique(values, return_counts=True)
        if len(labels) > _MOST_LABELS:
            shades = self.grey[np.isfinite(self.grey)]
            bright = shades > threshold_otsu(shades)
            # Midway between the classes, where Otsu's own value would hug the darker one.
            middle = (shades[bright].mean() + shades[~bright].mean()) / 2
            return (
                f"{len(labels):,} shades, so it needs a threshold: '>{middle:.4g}' if the solid "
                f"is bright, '<={middle:.4g}' if it is dark (by Otsu's method)"
            )
        shares = zip(map(self._spell, labels), counts / values.size, strict=True)
        return "the labels " + ", ".join(f"{label} ({share:.1%})" for label, share in shares)

    def _spell(self, label: float) -> str:
        if np.isnan(label):
            return "transparent"
        return f"{label:.7g}" if self.colour is None else f"#{int(label):06x}"


def _parse(solid: Solid) -> list[str]:
    if solid is None:
        return []
    text = ",".join(map(str, solid)) if isinstance(solid, list | tuple | set) else str(solid)
    labels = ["".join(label.lower().split()) for label in text.split(",")]
    if not all(map(_LABEL.fullmatch, labels)):
        raise InputError(
            f"Cannot understand the solid {text!r}. Give grey levels (85,170), a colour "
            "('#ff0000'), white, black, transparent or a threshold ('>128')."
        )
    return labels


def _default(name: str, page: _Page) -> str:
    if np.all(page.select("white") | page.select("black")):
        return "white"
    raise InputError(
        f"Which pixels are solid? {name} has {page.describe()}. Say which with --solid "
        "(solid= in Python)."
    )


def _files(source: Path) -> list[Path]:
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


def _pages(path: Path) -> Iterator[tuple[str, _Page]]:
    if not path.is_file():
        raise InputError(f"Cannot read {path}: there is no such file.")
    try:
        with warnings.catch_warnings(action="ignore"):  # About size, which is checked, and tags.
            pages = _decode(path)
    except InputError:
        raise
    except Exception as error:  # Decoders raise almost anything for a damaged file.
        raise InputError(f"Cannot read {path} as an image: {error}") from error
    note_input(path)
    for number, page in enumerate(pages, 1):
        name = f"{path} page {number}" if len(pages) > 1 else str(path)
        yield name, replace(_page(page.pixels), is_shown_inverted=page.is_shown_inverted)


class _Decoded(NamedTuple):
    pixels: np.ndarray
    is_shown_inverted: bool = False


def _is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in TIFF_SIGNATURES


def _decode(path: Path) -> list[_Decoded]:
    if path.suffix.lower() == ".npy":
        return _decode_array(path)
    if _is_tiff(path):
        return _without_thumbnails(_decode_tiff(path))
    with Image.open(path) as image:
        # The further frames of a camera's JPEG are previews.
        frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        _require_small(path, [image.width * image.height] * frames)
        return [_Decoded(_displayed(image, frame)) for frame in range(frames)]


def _decode_array(path: Path) -> list[_Decoded]:
    array = np.lib.format.open_memmap(path, "r")  # Mapped, so that its size is checked first.
    if array.dtype.kind not in "buif" or array.ndim not in (2, 3) or array.size == 0:
        raise InputError(
            f"{path} holds {array.dtype} of the shape {array.shape}. An image is booleans or "
            "numbers with two axes, and a volume has three."
        )
    planes = array.reshape(-1, *array.shape[-2:])
    _require_small(path, [planes[0].size] * len(planes))
    return [_Decoded(plane) for plane in np.array(planes)]


def _decode_tiff(path: Path) -> list[_Decoded]:
    """tifffile knows what the pages are, and Pillow has the codecs."""
    with tifffile.TiffFile(path) as tiff, ExitStack() as stack:
        pages = [page.aspage() for page in tiff.pages]
        pages = [page for page in pages if not (page.is_reduced or page.is_mask)]
        if not pages:
            raise InputError(f"{path} holds no image at its full size.")
        _require_small(
            path, [p.imagelength * p.imagewidth for p in pages for _ in range(p.imagedepth)]
        )
        from_array = tiff.is_shaped or pages[0].software.startswith("tifffile")
        if len(pages) == 1 and tiff.series[0].is_truncated:  # One header for a whole stack.
            _require_small(path, [pages[0].size] * (tiff.series[0].size // pages[0].size))
            return _planes(pages[0], tiff.series[0].asarray())
        try:
            # Given a name, Pillow 11 maps the file into memory and scrambles a page that is turned.
            image = stack.enter_context(Image.open(stack.enter_context(path.open("rb"))))
        except UnidentifiedImageError:  # Pillow has no 64-bit pixels, as NumPy's labels have.
            image = None
        decoded = []
        for page in pages:
            if image is None or page.imagedepth > 1:
                decoded += _planes(page, page.asarray())
                continue
            pixels = _displayed(image, page.index)
            if page.photometric != tifffile.PHOTOMETRIC.MINISWHITE:
                decoded.append(_Decoded(pixels))
            elif page.bitspersample == 1 and from_array:
                # tifffile marks a boolean array as "0 is white", so viewers show its True as black.
                decoded.append(_Decoded(pixels[..., 0] == 0, is_shown_inverted=True))
            else:  # Pillow exchanges black and white only up to 8 bits.
                decoded.append(_Decoded(_inverted(pixels) if page.bitspersample > 8 else pixels))
        return decoded


def _planes(page: tifffile.TiffPage, stored: np.ndarray) -> list[_Decoded]:
    """Grey pixels that Pillow has not decoded, as they are displayed."""
    if page.samplesperpixel > 1:
        raise InputError("Colour images need 8 or 16 bits a channel. Save this one as PNG.")
    planes = stored.reshape(-1, page.imagelength, page.imagewidth)
    is_inverted = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
    if is_inverted and planes.dtype != bool:
        planes, is_inverted = _inverted(planes), False
    # TIFF's orientations 1 to 4 mirror no axis, x, both and y; 5 to 8 do so after transposing.
    transposed, mirrored = divmod(page.tags.valueof("Orientation", 1) - 1, 4)
    planes = np.flip(planes.swapaxes(1, 2) if transposed else planes, [(), 2, (1, 2), 1][mirrored])
    return [_Decoded(plane, is_inverted) for plane in planes]


def _without_thumbnails(pages: list[_Decoded]) -> list[_Decoded]:
    """Not every program marks its thumbnail, which is a small copy of the largest page."""
    full = max((page.pixels for page in pages), key=lambda pixels: np.prod(pixels.shape[:2]))

    def is_thumbnail(pixels: np.ndarray) -> bool:
        shape = pixels.shape[:2]
        step = round(full.shape[0] / shape[0])
        if step < 2:
            return False
        shades = np.nan_to_num(_page(full).grey)
        averaged = Image.fromarray(shades).resize(shape[::-1], Image.Resampling.BOX)
        picked = Image.fromarray(shades).resize(shape[::-1], Image.Resampling.NEAREST)
        copies = np.asarray(averaged), np.asarray(picked), shades[::step, ::step]
        small = np.nan_to_num(_page(pixels).grey).ravel()
        return any(
            abs(np.corrcoef(small, copy.ravel())[0, 1]) > _LIKENESS
            for copy in copies
            if copy.shape == shape
        )

    return [page for page in pages if not is_thumbnail(page.pixels)]


def _displayed(image: Image.Image, number: int) -> np.ndarray:
    image.seek(number)
    frame = ImageOps.exif_transpose(image)
    return np.asarray(frame if _is_grey(frame) else frame.convert("RGBA"))


def _inverted(pixels: np.ndarray) -> np.ndarray:
    return _white(pixels) - pixels.astype(float)


def _white(pixels: np.ndarray) -> int:
    """Masks are saved as 0 and 1, or as 0 and 255, whatever their type."""
    return next((top for top in (1, 255) if not np.any(pixels > top)), 65_535)


def _is_grey(frame: Image.Image) -> bool:
    return frame.mode[0] in "IF" or (frame.mode == "L" and not frame.has_transparency_data)


def _require_small(path: Path, pixels: list[int]) -> None:
    if max(pixels) > MAX_PAGE_PIXELS or sum(pixels) > MAX_FILE_PIXELS:
        raise InputError(
            f"{path} has {len(pixels):,} × {max(pixels):,} pixels. The limits are "
            f"{MAX_PAGE_PIXELS:,} a page and {MAX_FILE_PIXELS:,} a file: crop it."
        )


def _page(pixels: np.ndarray) -> _Page:
    if pixels.ndim == 2:
        return _Page(pixels.astype(float), _white(pixels))
    clear = np.where(pixels[..., 3] < 128, np.nan, 0)
    if np.all((pixels[..., :3] == pixels[..., :1]).all(-1) | np.isnan(clear)):
        return _Page(pixels[..., 0] + clear, 255)
    # Rec. 601 brightness.
    grey, colour = (pixels[..., :3] @ mix for mix in ([0.299, 0.587, 0.114], [65_536, 256, 1]))
    return _Page(grey + clear, 255, colour + clear)
