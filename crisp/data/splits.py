"""Setting validation and test videos aside from train, class by class."""

from collections import Counter, defaultdict

from crisp.data.videos import Video, Videos
from crisp.seeds import digest

FEWEST_TO_SPLIT = 3


def set_aside(videos: Videos, shares: dict[str, float], seed: int) -> dict[str, Videos]:
    """The parts named in `shares`, and the rest as `train`.

    Each part gets its share of every class's videos, and at least one. A class with fewer than `FEWEST_TO_SPLIT`
    videos stays in train whole, and no class ever loses its last training video.
    """
    holders: dict[str, list[Video]] = defaultdict(list)
    for video in sorted(videos.videos, key=lambda video: digest([seed, video.file_names[0]])):
        for name in video.classes:
            holders[name].append(video)
    spare = {name: len(held) - 1 if len(held) >= FEWEST_TO_SPLIT else 0 for name, held in holders.items()}
    train = {video.id: video for video in videos.videos}
    parts = {}
    for part, share in shares.items():
        taken: list[Video] = []
        has: Counter[str] = Counter()
        # Rare classes choose first, since the videos they take also count for the common ones.
        for name in sorted(holders, key=lambda name: (len(holders[name]), name)):
            wanted = max(1, round(share * len(holders[name]))) if share else 0
            for video in holders[name]:
                if has[name] < wanted and video.id in train and all(spare[other] for other in video.classes):
                    taken.append(train.pop(video.id))
                    has.update(video.classes)
                    spare.update({other: spare[other] - 1 for other in video.classes})
        parts[part] = videos.only(taken)
    return {"train": videos.only(train.values()), **parts}
