"""Which program is running."""

from functools import cache
from importlib.metadata import version
from pathlib import Path

import crisp
from crisp.files import file_digest
from crisp.seeds import digest


@cache
def source() -> str:
    """The version, and a hash of the source files."""
    packages = [Path(crisp.__file__).parent, Path(__file__).parent]
    files = [
        path for package in packages for path in sorted(package.rglob("*.py")) if "search_spaces" not in path.parts[-2:]
    ]
    return f"{version('crisp-sweeper')}+{digest(list(map(file_digest, files)))[:12]}"
