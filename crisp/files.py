"""Files that are either whole or absent, and that say which format they have."""

import gc
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from crisp.errors import InputError

FORMAT = 1
MAX_JSON_BYTES = 8 * 10**9


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which becomes `path` once it is written in full."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def copy(source: Path, target: Path) -> None:
    with replacing(target) as scratch:
        shutil.copyfile(source, scratch)


@contextmanager
def uncollected() -> Iterator[None]:
    """Around work on a large JSON file, whose millions of containers the cycle collector would keep visiting."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def read_json(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_JSON_BYTES:
            raise InputError(
                f"{path} is larger than the limit of {MAX_JSON_BYTES // 10**9} GB. Compress its masks, or split it."
            )
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Export or download it again.") from None


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_format(header: dict[str, Any], path: Path) -> None:
    if header["format"] > FORMAT:
        raise InputError(
            f"{path} has format {header['format']}, and this release reads up to {FORMAT}. Upgrade crisp-sweeper."
        )


def read_header(path: Path) -> dict[str, Any]:
    """The facts stored beside the tensors of one of our safetensors files. Does not need torch."""
    try:
        with safe_open(path, framework="numpy") as file:
            header: dict[str, Any] = json.loads((file.metadata() or {})["crisp"])
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise InputError(
            f"{path} is damaged or missing ({error}). Restore it, or delete it to have it made again."
        ) from None
    check_format(header, path)
    return header
