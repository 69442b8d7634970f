"""Pictures and loops, with true proportions."""

import os
import struct
import zlib
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from jaxtyping import UInt8

from deepformer_jax._utils.deferred_error_file import DeferredErrorFile
from deepformer_jax._utils.files import OUTPUT_MARKER
from deepformer_jax.imaging.output.scan_conversion import ScanConverter
from deepformer_jax.imaging.stream import Images, Stream

CODECS = {
    ".png": ("apng", "apng", "gray", "rgb24", {"plays": "0"}),
    ".gif": ("gif", "gif", "gray", "pal8", {}),
    ".mp4": ("mp4", "h264", "yuv420p", "yuv420p", {}),
}
"""FFmpeg's container, codec, pixel formats for grey and for colour, and container options."""


def write(images: Images | Stream, path: Path, frames_per_s: float) -> None:
    convert = ScanConverter(images.grid)
    pictures = (
        np.rint(255 * convert(np.asarray(image.bmode))).astype(np.uint8) for image in images
    )
    encode_pictures(pictures, path, frames_per_s)


def encode_pictures(
    pictures: Iterable[UInt8[np.ndarray, "row column *rgb"]],
    path: Path,
    frames_per_s: float,
    palette: UInt8[np.ndarray, "256 3"] | None = None,
) -> None:
    """Write grey pictures or, with the `palette` that a GIF is limited to, RGB ones."""
    container, codec, grey_format, color_format, options = CODECS[path.suffix.lower()]
    pixel_format = grey_format if palette is None else color_format
    with DeferredErrorFile(path) as file, av.open(file, "w", container, options) as movie:
        rate = Fraction(frames_per_s).limit_denominator(1000)
        stream = movie.add_stream(codec, rate, {"crf": "15"} if codec == "h264" else {})
        assert isinstance(stream, av.VideoStream)
        encoder = stream.cctx
        for index, picture in enumerate(pictures):
            frame = _create_frame(picture, pixel_format, palette)
            if index == 0:
                encoder.height, encoder.width = frame.height, frame.width
                encoder.pix_fmt = pixel_format
            movie.mux(stream.encode(frame))
            file.raise_deferred_error()
        movie.mux(stream.encode())
    _insert_marker(path, container)


def _create_frame(picture: np.ndarray, pixel_format: str, palette: Any) -> av.VideoFrame:
    if pixel_format == "yuv420p":  # its colour planes have half the size
        padding = [(0, size % 2 * (axis < 2)) for axis, size in enumerate(picture.shape)]
        picture = np.pad(picture, padding, "constant" if palette is None else "edge")
    if pixel_format != "pal8":
        return av.VideoFrame.from_ndarray(picture, "gray" if palette is None else "rgb24")
    from PIL import Image

    template = Image.new("P", (1, 1))
    template.putpalette(palette.tobytes())
    indices = Image.fromarray(picture).quantize(palette=template, dither=Image.Dither.NONE)
    argb = np.insert(palette, 0, 255, axis=1)
    return av.VideoFrame.from_ndarray((np.array(indices), argb), "pal8")


def _insert_marker(path: Path, container: str) -> None:
    """Adds a block that decoders skip, before the container's trailer.

    FFmpeg writes no metadata to PNG or GIF, and would copy an MP4's into a user's edited clip.
    """
    text = b"Software\0" + OUTPUT_MARKER
    block, trailer_bytes = {
        "apng": (struct.pack(">I", len(text)) + _append_crc(b"tEXt" + text), 12),
        "gif": (b"\x21\xfe%c%b\0" % (len(OUTPUT_MARKER), OUTPUT_MARKER), 1),  # comment extension
        "mp4": (struct.pack(">I4s", 8 + len(OUTPUT_MARKER), b"free") + OUTPUT_MARKER, 0),
    }[container]
    with path.open("r+b") as file:
        offset = file.seek(-trailer_bytes, os.SEEK_END)
        trailer = file.read()
        file.seek(offset)
        file.write(block + trailer)


def _append_crc(chunk: bytes) -> bytes:
    return chunk + struct.pack(">I", zlib.crc32(chunk))
