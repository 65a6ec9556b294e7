"""The pages of an image file, as pixels in the way that a viewer displays them."""

import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import Image, ImageOps, UnidentifiedImageError

from guidejax.errors import InputError
from guidejax.readers.shades import shades_of, white_level
from guidejax.storage.inputs import note_input

MAX_PAGE_PIXELS = 2**26
MAX_FILE_PIXELS = 2**31
TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
LIKENESS = 0.8  # A smaller page that correlates so well with the largest is its thumbnail.


class Page(NamedTuple):
    pixels: np.ndarray  # Grey levels, or RGBA.
    is_shown_inverted: bool = False  # Whether it is a boolean array whose True is shown as black.


def read_pages(path: Path) -> dict[str, Page]:
    """The file's pages by name, without previews and thumbnails."""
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
    if len(pages) == 1:
        return {str(path): pages[0]}
    return {f"{path} page {number}": page for number, page in enumerate(pages, 1)}


def require_one_stack(path: Path) -> None:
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


def _is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in TIFF_SIGNATURES


def _decode(path: Path) -> list[Page]:
    if path.suffix.lower() == ".npy":
        return _decode_array(path)
    if _is_tiff(path):
        return _without_thumbnails(_decode_tiff(path))
    with Image.open(path) as image:
        # The further frames of a camera's JPEG are previews.
        frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        _require_small(path, [image.width * image.height] * frames)
        return [Page(_displayed(image, frame)) for frame in range(frames)]


def _decode_array(path: Path) -> list[Page]:
    array = np.lib.format.open_memmap(path, "r")  # Mapped, so that its size is checked first.
    if array.dtype.kind not in "buif" or array.ndim not in (2, 3) or array.size == 0:
        raise InputError(
            f"{path} holds {array.dtype} of the shape {array.shape}. An image is booleans or "
            "numbers with two axes, and a volume has three."
        )
    planes = array.reshape(-1, *array.shape[-2:])
    _require_small(path, [planes[0].size] * len(planes))
    return [Page(plane) for plane in np.array(planes)]


def _decode_tiff(path: Path) -> list[Page]:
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
        return [plane for page in pages for plane in _tiff_page(page, image, from_array)]


def _tiff_page(page: tifffile.TiffPage, image: Image.Image | None, from_array: bool) -> list[Page]:
    if image is None or page.imagedepth > 1:
        return _planes(page, page.asarray())
    pixels = _displayed(image, page.index)
    if page.photometric != tifffile.PHOTOMETRIC.MINISWHITE:
        return [Page(pixels)]
    if page.bitspersample == 1 and from_array:
        # tifffile marks a boolean array as "0 is white", so viewers show its True as black.
        return [Page(pixels[..., 0] == 0, is_shown_inverted=True)]
    # Pillow exchanges black and white only up to 8 bits.
    return [Page(_inverted(pixels) if page.bitspersample > 8 else pixels)]


def _planes(page: tifffile.TiffPage, stored: np.ndarray) -> list[Page]:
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
    return [Page(plane, is_inverted) for plane in planes]


def _without_thumbnails(pages: list[Page]) -> list[Page]:
    """Not every program marks its thumbnail, which is a small copy of the largest page."""
    full = max((page.pixels for page in pages), key=lambda pixels: np.prod(pixels.shape[:2]))

    def is_thumbnail(pixels: np.ndarray) -> bool:
        shape = pixels.shape[:2]
        step = round(full.shape[0] / shape[0])
        if step < 2:
            return False
        # Programs shrink an image by averaging its pixels, or by picking some in one of two ways.
        shades = np.nan_to_num(shades_of(full).grey)
        averaged = Image.fromarray(shades).resize(shape[::-1], Image.Resampling.BOX)
        picked = Image.fromarray(shades).resize(shape[::-1], Image.Resampling.NEAREST)
        copies = np.asarray(averaged), np.asarray(picked), shades[::step, ::step]
        small = np.nan_to_num(shades_of(pixels).grey).ravel()
        return any(
            abs(np.corrcoef(small, copy.ravel())[0, 1]) > LIKENESS
            for copy in copies
            if copy.shape == shape
        )

    return [page for page in pages if not is_thumbnail(page.pixels)]


def _displayed(image: Image.Image, number: int) -> np.ndarray:
    image.seek(number)
    frame = ImageOps.exif_transpose(image)
    is_grey = frame.mode[0] in "IF" or (frame.mode == "L" and not frame.has_transparency_data)
    return np.asarray(frame if is_grey else frame.convert("RGBA"))


def _inverted(pixels: np.ndarray) -> np.ndarray:
    return white_level(pixels) - pixels.astype(float)


def _require_small(path: Path, pixels: list[int]) -> None:
    if max(pixels) > MAX_PAGE_PIXELS or sum(pixels) > MAX_FILE_PIXELS:
        raise InputError(
            f"{path} has {len(pixels):,} × {max(pixels):,} pixels. The limits are "
            f"{MAX_PAGE_PIXELS:,} a page and {MAX_FILE_PIXELS:,} a file: crop it."
        )
