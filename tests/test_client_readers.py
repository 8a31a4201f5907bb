"""The command's file readers, against NumPy and Pillow."""

import io
import json
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from programs import run_program

RAW_PIXELS = {"scale": 1}
FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


class Reader:
    """Runs tests/tools/read_inputs.c on files given by their contents."""

    def __init__(self, build, folder):
        self.program = build / "tests" / "read_inputs"
        self.folder = folder

    def _run(self, files, shape, preprocess, dtype, code):
        description = {"file": "unused.onnx"} | ({"preprocess": preprocess} if preprocess else {})
        (self.folder / "model.json").write_text(json.dumps(description))
        np.save(self.folder / "sample.npy", np.zeros(shape, np.uint8))
        names = [f"input-{i}" for i in range(len(files))]
        for name, content in zip(names, files, strict=True):
            (self.folder / name).write_bytes(content)
        arguments = ["model.json", "sample.npy", "out.npy", dtype, *names]
        return run_program(self.program, *arguments, code=code, cwd=self.folder)

    def __call__(self, *files, shape, preprocess=None, dtype="f8"):
        self._run(files, shape, preprocess, dtype, code=0)
        return np.load(self.folder / "out.npy")

    def error(self, file, *, shape, preprocess=None):
        message = self._run([file], shape, preprocess, "f8", code=1).stderr
        assert "input-0" in message
        return message


@pytest.fixture
def read(build, tmp_path):
    return Reader(build, tmp_path)


def npy(array, version=None):
    out = io.BytesIO()
    np.lib.format.write_array(out, np.asanyarray(array), version)
    return out.getvalue()


def npy_with_header(text):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text.encode() + bytes(12)


def encoded(picture, kind="PNG", **options):
    out = io.BytesIO()
    picture.save(out, kind, **options)
    return out.getvalue()


def noise(height, width):
    pixels = np.random.default_rng(height * width).integers(0, 256, (height, width, 3), np.uint8)
    return Image.fromarray(pixels)


def planes(picture):
    return np.atleast_3d(picture).transpose(2, 0, 1)[None]


def png(width, height, depth, colour_type, rows, interlace=0):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlace)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")
    )


# ---- .npy ----


@pytest.mark.parametrize(
    "code", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"]
)
def test_npy_types_in_every_layout(read, code):
    values = (np.arange(48).reshape(2, 2, 3, 4) * 5.25 - 120 * (code[0] in "fi")).astype(code)
    files = [
        npy(np.asarray(values.astype(byte_order + code), order=axis_order), version)
        for byte_order in "<>"
        for axis_order in "CF"
        for version in [(1, 0), (2, 0), (3, 0)]
    ]
    got = read(*files, shape=(2, 3, 4), dtype=code)
    assert got.dtype == values.dtype
    np.testing.assert_array_equal(got, np.concatenate([values] * len(files)))


def test_every_float16_is_read_and_rounded_as_numpy_does(read):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(read(npy(halves), shape=()), halves)

    finite = np.sort(halves[np.isfinite(halves)].astype(float))
    ties = (finite[1:] + finite[:-1]) / 2
    reals = np.concatenate([ties, ties * (1 + 1e-9), ties * (1 - 1e-9), [65519, 65520, -1e30]])
    with np.errstate(over="ignore"):
        expected = reals.astype(np.float16)
    np.testing.assert_array_equal(read(npy(reals), shape=(), dtype="f2"), expected)


def test_files_stack_in_order_with_or_without_a_batch_axis(read):
    values = np.arange(24.0).reshape(4, 2, 3)
    got = read(npy(values[0]), npy(values[1:3]), npy(values[3:]), shape=(2, 3))
    np.testing.assert_array_equal(got, values)


BAD_ARRAYS = {
    "shape [2, 4], but the model takes samples of shape [3]": npy(np.zeros((2, 4))),
    "shape [], but": npy(np.float32(1)),
    "no samples": npy(np.zeros((0, 3))),
    "'<c8'": npy(np.zeros(3, np.complex64)),
    "'<U1'": npy(np.array(list("abc"))),
    "'|O'": npy(np.array([1, None, 3])),
    "named fields": npy(np.zeros(3, [("a", "f4")])),
    "cut short: its 23 bytes": npy(np.zeros(3))[:-1],
    "cut short in its header": npy(np.zeros(3))[:40],
    "one array a file": npy(np.zeros(3)) * 2,
    "version is 4": b"\x93NUMPY\x04" + npy(np.zeros(3))[7:],
    "cannot fill the shape [4611686018427387907]": npy_with_header(
        f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({2**62 + 3},)}}"
    ),
    "header is damaged": npy_with_header("{'descr': '<f4', 'shape': (3,)}"),
    "is empty": b"",
    "unknown kind": b"1,2,3\n",
    "not pictures": encoded(noise(4, 4)),
}


@pytest.mark.parametrize("words", BAD_ARRAYS)
def test_bad_arrays_are_refused(read, words):
    assert words in read.error(BAD_ARRAYS[words], shape=(3,))


# ---- Pictures ----


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *[("PNG", mode, {}) for mode in ["1", "L", "LA", "P", "RGB", "RGBA"]],
        ("PNG", "P", {"transparency": 3}),
        ("PNG", "P", {"bits": 4}),
        ("JPEG", "L", {}),
        ("JPEG", "RGB", {"subsampling": 0}),
        ("JPEG", "RGB", {"progressive": True}),
    ],
)
def test_pictures_decode_as_in_pillow(read, kind, mode, options):
    picture = noise(21, 34)
    picture = picture.quantize(16) if mode == "P" else picture.convert(mode)
    if mode.endswith("A"):
        picture.putalpha(100)
    file = encoded(picture, kind, **options)
    for wanted in ["RGB", "L"]:
        expected = planes(Image.open(io.BytesIO(file)).convert(wanted))
        got = read(file, shape=expected.shape[1:], preprocess=RAW_PIXELS)
        # Builds of libjpeg may round their inverse transforms differently.
        np.testing.assert_allclose(got, expected, rtol=0, atol=2 if kind == "JPEG" else 0)


@pytest.mark.parametrize(("colour_type", "stored", "kept"), [(0, 1, 1), (2, 3, 3), (6, 4, 3)])
def test_16_bit_png_keeps_the_high_byte(read, colour_type, stored, kept):
    pixels = np.random.default_rng(0).integers(0, 1 << 16, (5, 7, stored)).astype(">u2")
    got = read(png(7, 5, 16, colour_type, pixels), shape=(kept, 5, 7), preprocess=RAW_PIXELS)
    np.testing.assert_array_equal(got, planes(pixels[:, :, :kept] >> 8))


def test_interlaced_png(read):
    pixels = np.array(noise(11, 13))
    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    rows = [row for y, x, dy, dx in [*adam7, (1, 0, 2, 1)] for row in pixels[y::dy, x::dx]]
    got = read(png(13, 11, 8, 2, rows, interlace=1), shape=(3, 11, 13), preprocess=RAW_PIXELS)
    np.testing.assert_array_equal(got, planes(pixels))


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("size", [(28, 28), (100, 17), (1, 1), (333, 224)])
def test_resizing_gives_pillows_pixels(read, interpolation, size):
    pictures = [noise(*shape) for shape in [(1, 1), (28, 28), (13, 200), (375, 500)]]
    if int(Image.__version__.split(".")[0]) >= 13:  # earlier ones resize the width first
        pictures += [noise(640, 33), noise(38, 33), noise(39, 33)]
    steps = RAW_PIXELS | {"resize": size, "interpolation": interpolation}
    got = read(*map(encoded, pictures), shape=(3, *size), preprocess=steps)
    expected = [planes(p.resize(size[::-1], FILTERS[interpolation])) for p in pictures]
    np.testing.assert_array_equal(got, np.concatenate(expected))


@pytest.mark.parametrize(
    ("height", "width"), [(375, 500), (500, 333), (64, 67), (64, 69), (20, 20)]
)
def test_imagenet_style_steps(read, height, width):
    mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    steps = {"resize": 64, "crop": 56, "interpolation": "bicubic", "mean": [*mean], "std": [*std]}
    picture = noise(height, width)
    size = [64 * side // min(height, width) for side in (width, height)]
    left, top = (round((side - 56) / 2) for side in size)
    pixels = picture.resize(size, FILTERS["bicubic"]).crop((left, top, left + 56, top + 56))
    got = read(encoded(picture), shape=(3, 56, 56), preprocess=steps)
    np.testing.assert_allclose(got, planes((np.array(pixels) / 255 - mean) / std), atol=1e-12)


@pytest.mark.parametrize(("shape", "mode"), [((1, 8, 9), "L"), ((8, 9), "L"), ((8, 9, 3), "RGB")])
def test_without_steps_a_picture_fits_the_input_in_0_to_1(read, shape, mode):
    picture = noise(30, 50)
    expected = np.array(picture.convert(mode).resize((9, 8), FILTERS["bilinear"])) / 255
    np.testing.assert_allclose(read(encoded(picture), shape=shape), expected.reshape(1, *shape))


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ({"resize": 8}, "leaves a side of 16 pixels where the model takes 8"),
        ({"crop": 8}, "too short"),
        ({"mean": [0, 0, 0]}, "for 3 channels, but the model takes 1"),
    ],
)
def test_steps_that_do_not_give_the_input(read, steps, words):
    assert words in read.error(encoded(noise(6, 12)), shape=(1, 8, 8), preprocess=steps)


def jpeg_claiming(side):
    file = encoded(noise(16, 16), "JPEG", progressive=True)
    at = file.index(b"\xff\xc2") + 5
    return file[:at] + struct.pack(">HH", side, side) + file[at + 4 :]


def with_a_flipped_bit(file):
    return file[:200] + bytes([file[200] ^ 1]) + file[201:]


BAD_PICTURES = {
    "cut PNG": (encoded(noise(40, 40))[:-100], "cut short"),
    "corrupt PNG": (with_a_flipped_bit(encoded(noise(40, 40))), "PNG picture is damaged"),
    "huge PNG": (png(11000, 11000, 8, 2, []), "cannot hold 11000 x 11000"),
    "cut JPEG": (encoded(noise(40, 40), "JPEG")[:-100], "JPEG picture is damaged"),
    "bare JPEG": (b"\xff\xd8\xff", "JPEG picture is damaged"),
    "huge JPEG": (jpeg_claiming(11000), "cannot hold 11000 x 11000"),
    "CMYK JPEG": (encoded(noise(8, 8).convert("CMYK"), "JPEG"), "save it as RGB"),
    "true but too large": (png(12000, 12000, 1, 0, np.zeros((12000, 1500), np.uint8)), "limit"),
}


@pytest.mark.parametrize("case", BAD_PICTURES)
def test_bad_pictures_are_refused(read, case):
    file, words = BAD_PICTURES[case]
    assert words in read.error(file, shape=(3, 8, 8))
