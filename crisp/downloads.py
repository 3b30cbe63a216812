"""Where downloaded weights are kept."""

import os
from collections.abc import Callable
from pathlib import Path

from crisp.files import copy

FOLDER_VARIABLE = "CRISP_WEIGHTS"


def downloaded(name: str, fetch: Callable[[], Path]) -> Path:
    """The file that `fetch` gets into its library's own cache, or its copy in the folder that CRISP_WEIGHTS names.

    Once that folder has the file, nothing is fetched, so nodes that see the folder need no network.
    """
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        return fetch()
    place = Path(folder).expanduser().resolve() / name
    if found := next(place.glob("[!.]*"), None):
        return found
    source = fetch()
    copy(source, place / source.name)
    return place / source.name
