"""Still images from another data set, under the classes of the videos."""

from dataclasses import replace

from crisp.data.videos import Videos
from crisp.errors import InputError, suggest


def renamed(stills: Videos, rename: dict[str, str], categories: dict[int, str]) -> Videos:
    """Only the objects whose classes are among `categories`, whatever their case and spaces."""

    def plain(name: str) -> str:
        return name.casefold().replace("_", " ")

    known = {plain(name): name for name in categories.values()}
    for theirs, ours in rename.items():
        if theirs not in stills.categories.values():
            raise InputError(
                f"data.rename names {theirs!r}, which data.stills lacks.{suggest(theirs, stills.categories.values())}"
            )
        if plain(ours) not in known:
            raise InputError(
                f"data.rename leads to {ours!r}, which data.train lacks.{suggest(ours, categories.values())}"
            )
    names = {name: known.get(plain(rename.get(name, name))) for name in stills.categories.values()}
    images = [
        replace(image, tracks=[replace(own, category=name) for own in image.tracks if (name := names[own.category])])
        for image in stills.videos
    ]
    if not any(image.tracks for image in images):
        raise InputError("data.stills holds no class of data.train. Say which are the same under data.rename.")
    return Videos(categories, [image for image in images if image.tracks])
