"""Where downloaded weights are kept."""

import logging
import os
from collections.abc import Callable
from pathlib import Path

from crisp.errors import InputError, brief
from crisp.files import copy

FOLDER_VARIABLE = "CRISP_WEIGHTS"


def weights_folder() -> Path | None:
    return Path(folder).expanduser().resolve() if (folder := os.environ.get(FOLDER_VARIABLE)) else None


def downloaded(name: str, fetch: Callable[[], Path]) -> Path:
    """The file that `fetch` gets into its library's own cache, or its copy in the folder that CRISP_WEIGHTS names.

    Once that folder has the file, nothing is fetched, so nodes that see the folder need no network.
    """
    if not (folder := weights_folder()):
        return fetch()
    place = folder / name
    if found := next(place.glob("[!.]*"), None):
        return found
    source = fetch()
    copy(source, place / source.name)
    return place / source.name


def hub_file(repository: str, name: str, setting: str, download: Callable[[], str] | None = None) -> Path:
    """A file of the model hub. Once it is in the hub's cache it needs no network, which compute nodes often lack.

    `download` is a library's own way to get it, or to get what stands in for it.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if repository.count("/") == 1 and isinstance(cached := try_to_load_from_cache(repository, name), str):
        return Path(cached)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Path(download() if download else hf_hub_download(repository, name))
    except Exception as error:  # Its HTTP client raises kinds of its own.
        raise InputError(
            f"Cannot download {name} of {repository}: {brief(error)} "
            f"Run `crisp-sweep fetch` where the model hub can be reached, or give a file as {setting}."
        ) from None
