"""Users' PNG and TIFF files, as arrays in which true is solid."""

import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import tifffile
from jaxtyping import Bool
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError
from skimage.filters import threshold_otsu

from guidejax.errors import InputError
from guidejax.storage.files import FilePath

SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg")
MAX_PAGE_PIXELS = 2**26
MAX_FILE_PIXELS = 2**31
_MOST_LABELS = 12
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_LABEL = re.compile(rf"[<>]=?{_NUMBER}|{_NUMBER}|#[0-9a-f]{{6}}|white|black|transparent")
_COMPARISONS = {">": np.greater, ">=": np.greater_equal, "<": np.less, "<=": np.less_equal}

Solid = str | float | Iterable[str | float] | None
Mask = Bool[np.ndarray, "rows columns"]


def read_image(path: FilePath, solid: Solid = None) -> Mask:
    """One segmented image, as it is displayed; true is solid.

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
    sources = [sources] if isinstance(sources, str | PathLike) else sources
    labels = _parse(solid)
    unseen, images, first = set(labels), {}, None
    for path in (file for source in sources for file in _files(Path(source))):
        for name, page in _pages(path):
            first = first or (name, page)
            masks = {label: page.select(label) for label in labels or [_default(name, page)]}
            unseen -= {label for label, mask in masks.items() if mask.any()}
            images[name] = np.any(list(masks.values()), 0)
    if unseen and first:
        name, page = first
        raise InputError(
            f"No pixel is {' or '.join(sorted(unseen))}. {name} has {page.describe()}."
        )
    return images


@dataclass(frozen=True)
class _Page:
    """Grey levels; and for an image in colour, each pixel's 0xRRGGBB. Transparent is NaN."""

    grey: np.ndarray
    white: float
    colour: np.ndarray | None = None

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
    for number, pixels in enumerate(pages, 1):
        yield (f"{path} page {number}" if len(pages) > 1 else str(path)), _page(pixels)


def _decode(path: Path) -> list[np.ndarray]:
    try:
        file = Image.open(path)
    except UnidentifiedImageError:
        if path.suffix.lower() not in (".tif", ".tiff"):
            raise
        # Pillow has no 64-bit pixels, which is how NumPy's labels are saved.
        with tifffile.TiffFile(path) as tiff:
            _require_small(path, tiff.pages[0].size, len(tiff.pages))
            return [page.asarray() for page in tiff.pages]
    with file:
        _require_small(path, file.width * file.height, getattr(file, "n_frames", 1))
        frames = map(ImageOps.exif_transpose, ImageSequence.Iterator(file))
        return [np.asarray(frame if _is_grey(frame) else frame.convert("RGBA")) for frame in frames]


def _is_grey(frame: Image.Image) -> bool:
    return frame.mode[0] in "IF" or (frame.mode == "L" and not frame.has_transparency_data)


def _require_small(path: Path, pixels: int, pages: int) -> None:
    if pixels > MAX_PAGE_PIXELS or pixels * pages > MAX_FILE_PIXELS:
        raise InputError(
            f"{path} has {pages:,} × {pixels:,} pixels. The limits are {MAX_PAGE_PIXELS:,} a page "
            f"and {MAX_FILE_PIXELS:,} a file: crop it."
        )


def _page(pixels: np.ndarray) -> _Page:
    if pixels.ndim == 2:
        # Masks are saved as 0 and 1, or as 0 and 255, whatever their type.
        white = next((top for top in (1, 255) if not np.any(pixels > top)), 65_535)
        return _Page(pixels.astype(float), white)
    if pixels.dtype != np.uint8:
        raise InputError("Colour images need 8 or 16 bits a channel. Save this one as PNG.")
    clear = np.where(pixels[..., 3] < 128, np.nan, 0)
    if np.all((pixels[..., :3] == pixels[..., :1]).all(-1) | np.isnan(clear)):
        return _Page(pixels[..., 0] + clear, 255)
    # Rec. 601 brightness.
    grey, colour = (pixels[..., :3] @ mix for mix in ([0.299, 0.587, 0.114], [65_536, 256, 1]))
    return _Page(grey + clear, 255, colour + clear)
