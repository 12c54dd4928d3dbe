"""Image files other than TIFF. Pillow reads them, but imagecodecs where Pillow would drop bits."""

import io
import struct
from contextlib import suppress
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from PIL import Image

from learnpool.backends import Array
from learnpool.datasets import samples

# Pillow would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "PPM", "JPEG2000", "AVIF")
_PNG_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"eXIf", b"IDAT")
_PNG_ORIENTATION_TEXTS = (b"Raw profile type exif\0", b"XML:com.adobe.xmp\0")
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"


def _without_obstacles(file: BinaryIO) -> BinaryIO:
    """Leave out the metadata for which Pillow would refuse a sound picture."""
    head = file.read(24)
    if head[4:8] == b"ftyp":  # AVIF keeps its orientation outside its EXIF item.
        return io.BytesIO(head + file.read().replace(b"\0\0Exif", b"\0\0skip", 1))
    if not head.startswith(b"\x89PNG"):
        return file
    samples.checked_size(*struct.unpack(">II", head[16:])[::-1])
    file.seek(8)
    chunks = []
    while len(start := file.read(8)) == 8 and start[4:] != b"IEND":
        body = file.read(int.from_bytes(start[:4]) + 4)
        if start[4:] in _PNG_CHUNKS or body.startswith(_PNG_ORIENTATION_TEXTS):
            chunks.append(start + body)
    chunks.sort(key=lambda chunk: chunk[4:8] == b"IDAT")  # So that opening finds the orientation.
    return io.BytesIO(b"".join([head[:8], *chunks, _PNG_END]))


class Picture:
    """An open file or a user's Pillow image, its upright ``size``, and its first frame."""

    def __init__(self, file: BinaryIO | Image.Image) -> None:
        self._given = isinstance(file, Image.Image)
        if isinstance(file, Image.Image):
            samples.checked_size(*file.size[::-1])
            file.load()  # Before threads share it.
            self._image = file
        else:
            self._file = _without_obstacles(file)
            self._image = Image.open(self._file, formats=_FORMATS)
        self._orientation = None
        with suppress(Exception):  # A broken EXIF block declares nothing.
            # PNG's own getexif would decode the pixels.
            self._orientation = Image.Image.getexif(self._image).get(samples.ORIENTATION)
        self.size = samples.checked_size(*self._image.size[::-1], orientation=self._orientation)

    def _deep_samples(self) -> Array | None:
        """Return the samples of a file that declares more than 8 bits."""
        image: Any = self._image
        if self._given:
            native = {"I": np.int32, "I;1": np.uint16}.get(image.mode[:3])
            return None if native is None else np.asarray(image).astype(native)
        if image.format not in ("PNG", "JPEG2000", "AVIF", "PPM"):
            return None
        self._file.seek(0)
        data = self._file.read()
        if image.format == "PNG" and data[24] == 16:
            return imagecodecs.png_decode(data)
        if image.format == "JPEG2000":
            # Ssiz, in the SIZ segment that opens the code stream.
            bits = (data[data.index(b"\xff\x4f\xff\x51") + 42] & 0x7F) + 1
            if bits > 8:
                return samples.stretched(imagecodecs.jpeg2k_decode(data), 2**bits - 1)
        # The flags high_bitdepth and twelve_bit, in the box av1C.
        if image.format == "AVIF" and (flags := data[data.index(b"av1C") + 6]) & 0x40:
            deep = imagecodecs.avif_decode(data, index=0)
            return samples.stretched(deep, 4095 if flags & 0x20 else 1023)
        if image.format == "PPM" and image.mode == "I":
            return np.asarray(image).astype(np.uint16)
        if data.startswith(b"P6") and image.tile[0][0] == "ppm":
            _, _, offset, (_, white) = image.tile[0]
            if (white := int(white)) > 255:
                words = np.ndarray((image.height, image.width, 3), ">u2", data, offset)
                return samples.stretched(words.astype(np.uint16), white)
        return None

    def decode(self, least_side: int | None) -> Array:
        """Return upright pixels. A JPEG may shrink, to no less than ``least_side``."""
        image = self._image
        if (pixels := self._deep_samples()) is None:
            if least_side and not self._given:
                image.draft(None, (least_side, least_side))
            mode = {"1": "L", "L": "L", "F": "F"}.get(image.mode, "RGB")
            pixels = np.asarray(image.convert("RGBA" if image.has_transparency_data else mode))
        pixels = np.atleast_3d(pixels)
        if pixels.shape[2] in (2, 4):
            pixels = samples.over_white(pixels[..., :-1], pixels[..., -1])
        return samples.upright(pixels, self._orientation)
