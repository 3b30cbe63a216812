"""Frames on disk: reading one, and finding those that cannot be read without decoding them all."""

import os
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from crisp.errors import InputError

_ENDS = {b"\xff\xd8": b"\xff\xd9", b"\x89P": b"IEND\xaeB`\x82"}
"""How a whole JPEG or PNG file ends, by how it starts."""


def read_frame(path: Path) -> Image.Image:
    """In RGB, and upright as a viewer shows it."""
    try:
        with Image.open(path) as image:
            ImageOps.exif_transpose(image, in_place=True)
            deep = image.mode.startswith("I")  # Pillow would clip 16-bit grey to white.
            return (Image.fromarray((np.array(image) >> 8).astype(np.uint8)) if deep else image).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the frame {path} ({error}). Replace the file.") from None


def pictures_in(folder: Path) -> list[Path]:
    """With frame10 after frame9."""
    kinds = Image.registered_extensions()
    paths = [path for path in folder.glob("[!.]*") if path.suffix.lower() in kinds]
    return sorted(
        paths, key=lambda path: [int(own) if own.isdecimal() else own for own in re.split(r"(\d+)", path.name)]
    )


def is_readable(path: str) -> bool:
    """Decodes only a file that is not a JPEG or PNG with its proper end."""
    with suppress(OSError, ValueError, InputError):
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path for each frame would double the time.
            end = _ENDS.get(file.read(2))
            file.seek(-len(end or b""), os.SEEK_END)
            if end and file.read(len(end)) == end:
                return True
        return bool(read_frame(Path(path)))
    return False


def shown_size(path: Path) -> tuple[int, int]:
    """Height and width, from the header alone."""
    with suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError), Image.open(path) as image:
        turned = "exif" in image.info and image.getexif().get(0x0112, 1) in (5, 6, 7, 8)
        return image.size if turned else image.size[::-1]
    return read_frame(path).size[::-1]
