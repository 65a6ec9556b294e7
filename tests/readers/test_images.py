import numpy as np
import pytest
import tifffile
from PIL import Image

from guidejax import InputError
from guidejax.readers.images import read_image, read_images, read_volume

SOLID = np.random.default_rng(0).random((9, 14)) < 0.7
GREY = SOLID * np.uint8(255)


def save(path, pixels, mode=None, **options):
    image = Image.fromarray(pixels)
    (image.convert(mode) if mode else image).save(path, **options)
    return path


@pytest.mark.parametrize("suffix", [".png", ".TIF"])
@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
def test_black_and_white_in_any_mode(tmp_path, mode, suffix):
    path = save(tmp_path / f"image{suffix}", GREY, mode)
    np.testing.assert_array_equal(read_image(path), SOLID)
    np.testing.assert_array_equal(read_image(path, " Black"), ~SOLID)


@pytest.mark.parametrize("dtype", ["u1", "u2", ">u2", "i4", "i8", "f4", "f8"])
def test_zeros_and_ones_of_any_type(tmp_path, dtype):
    tifffile.imwrite(path := tmp_path / "image.tiff", SOLID.astype(dtype))
    np.testing.assert_array_equal(read_image(path), SOLID)
    np.testing.assert_array_equal(read_image(path, "white"), SOLID)


def test_files_are_read_as_they_are_displayed(tmp_path):
    tifffile.imwrite(tmp_path / "inverted.tif", ~GREY, photometric="miniswhite")
    save(tmp_path / "packed.tif", GREY, compression="tiff_lzw")
    save(tmp_path / "deep.png", SOLID * np.uint16(65535))
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "turned.png", np.rot90(GREY), exif=exif)
    (tmp_path / "._hidden.png").write_text("not an image")
    (tmp_path / "notes.txt").write_text("not an image")
    np.testing.assert_array_equal(list(read_images(tmp_path).values()), [SOLID] * 4)


def test_labels_are_listed_and_chosen(tmp_path):
    labels = np.array([[85, 85, 170, 255]], np.uint8)
    path = save(tmp_path / "labels.png", labels)
    with pytest.raises(InputError, match=r"85 \(50.0%\), 170 \(25.0%\), 255 .*--solid"):
        read_image(path)
    for solid in ("85, 255", [85, 255], "<100,white"):
        np.testing.assert_array_equal(read_image(path, solid), labels != 170)
    with pytest.raises(InputError, match="No pixel is 171"):
        read_image(path, "85,171")
    with pytest.raises(InputError, match="Cannot understand"):
        read_image(path, "metal")


def test_colours_and_transparency_are_asked_about(tmp_path):
    colours = np.where(SOLID[..., None], [255, 0, 0], [0, 0, 255]).astype(np.uint8)
    clear = np.stack([0 * GREY, ~GREY], -1)
    for pixels, label in (colours, "#ff0000"), (clear, "transparent"):
        path = save(tmp_path / "image.png", pixels)
        with pytest.raises(InputError, match=label):
            read_image(path)
        np.testing.assert_array_equal(read_image(path, label.upper()), SOLID)


def test_a_grey_image_is_offered_a_threshold_that_works(tmp_path):
    noise = np.random.default_rng(1).integers(0, 40, SOLID.shape)
    path = save(tmp_path / "grey.png", (30 + 150 * SOLID + noise).astype(np.uint8))
    with pytest.raises(InputError, match="needs a threshold") as error:
        read_image(path)
    np.testing.assert_array_equal(read_image(path, str(error.value).split("'")[1]), SOLID)


def test_every_page_of_a_stack_is_read(tmp_path):
    tifffile.imwrite(path := tmp_path / "stack.tif", np.stack([GREY, ~GREY]))
    np.testing.assert_array_equal(read_images(path)[f"{path} page 2"], ~SOLID)
    with pytest.raises(InputError, match="holds 2 images"):
        read_image(path)


def test_unreadable_files_are_named(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        read_images(tmp_path)
    with pytest.raises(InputError, match="no such file"):
        read_image(tmp_path / "missing.png")
    for name in "cut.png", "cut.tif":
        path = save(tmp_path / name, GREY)
        path.write_bytes(path.read_bytes()[:50])
        with pytest.raises(InputError, match=f"Cannot read .*{name}"):
            read_image(path)
    Image.new("1", (10_000, 10_000)).save(tmp_path / "huge.png")
    with pytest.raises(InputError, match="crop it"):
        read_image(tmp_path / "huge.png")


@pytest.mark.parametrize(
    "options",
    [{}, {"compression": "zlib"}, {"metadata": None}, {"software": "mine"}, {"ome": True}],
)
def test_a_boolean_array_comes_back_as_it_was_saved(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "mask.tif", SOLID, **options)
    np.testing.assert_array_equal(read_image(path), SOLID)
    np.testing.assert_array_equal(read_image(path, 0), ~SOLID)
    with pytest.raises(InputError, match="1 for True"):
        read_image(path, "black")


def test_any_other_tiff_in_which_zero_is_white_is_read_as_displayed(tmp_path):
    save(tmp_path / "scan.tif", SOLID, compression="group4", tiffinfo={262: 0})
    for dtype, white in ("u2", 65535), ("f4", 1), ("f8", 1):
        pixels = np.rot90(~SOLID * white).astype(dtype)
        options = {"photometric": "miniswhite", "extratags": [(274, "H", 1, 6)]}
        tifffile.imwrite(tmp_path / f"{dtype}.tif", pixels, **options)
    np.testing.assert_array_equal(list(read_images(tmp_path).values()), [SOLID] * 4)


@pytest.mark.parametrize("dtype", ["u1", "f8"])
@pytest.mark.parametrize("marked", [0, 1])
def test_a_thumbnail_is_no_image_and_another_small_page_is(tmp_path, dtype, marked):
    large = np.random.default_rng(2).random((64, 96)) < 0.6
    with tifffile.TiffWriter(path := tmp_path / "pages.tif") as tiff:
        tiff.write(large[::4, ::4].astype(dtype), subfiletype=marked)
        tiff.write(large.astype(dtype))
        tiff.write(large[:16, :24].astype(dtype))
    first, second = read_images(path).values()
    np.testing.assert_array_equal(first, large)
    np.testing.assert_array_equal(second, large[:16, :24])


def test_a_cameras_preview_is_no_image(tmp_path):
    preview = Image.fromarray(GREY[::2, ::2])
    path = save(tmp_path / "photo.jpg", GREY, format="MPO", save_all=True, append_images=[preview])
    np.testing.assert_array_equal(read_image(path, ">128"), SOLID)


@pytest.mark.parametrize(
    "options", [{"imagej": True, "truncate": True}, {"volumetric": True, "tile": (16, 16)}]
)
def test_a_stack_under_one_header_is_read_whole(tmp_path, options):
    stack = np.stack([np.roll(SOLID, shift) for shift in range(5)])
    tifffile.imwrite(path := tmp_path / "stack.tif", stack.astype("u1"), **options)
    np.testing.assert_array_equal(list(read_images(path).values()), stack)


VOLUME = np.random.default_rng(0).random((12, 5, 7)) < 0.7


def test_a_volume_is_a_stack_an_array_or_numbered_slices(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", VOLUME * np.uint8(255))
    np.save(tmp_path / "plain.npy", VOLUME)
    np.save(tmp_path / "labels.npy", np.asfortranarray(np.where(VOLUME, 3, 7)))
    (tmp_path / "slices").mkdir()
    for number, plane in enumerate(VOLUME):
        save(tmp_path / f"slices/z{number}.png", plane)
    for name, solid in (
        ("stack.tif", None),
        ("plain.npy", None),
        ("labels.npy", 3),
        ("slices", None),
    ):
        np.testing.assert_array_equal(read_volume(tmp_path / name, solid), VOLUME)


def test_what_is_not_one_volume_is_refused(tmp_path):
    def refused(name, message):
        with pytest.raises(InputError, match=message):
            read_volume(tmp_path / name)

    save(tmp_path / "a.png", SOLID)
    refused("a.png", "one image")
    save(tmp_path / "b.png", SOLID[1:])
    refused(".", "differ in size")
    channels = np.stack([VOLUME, ~VOLUME], 1).astype(np.uint8)
    tifffile.imwrite(tmp_path / "c.tif", channels, imagej=True, metadata={"axes": "ZCYX"})
    refused("c.tif", "several stacks")
    tifffile.imwrite(tmp_path / "c.tif", VOLUME)
    refused(".", "both stacks and single slices")
    np.save(tmp_path / "d.npy", channels)
    refused("d.npy", "a volume has three")
    np.save(tmp_path / "e.npy", np.array([{}]))
    refused("e.npy", "Cannot read")
