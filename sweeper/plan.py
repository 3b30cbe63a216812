"""The `plan` command: every check that needs no training, and what a run would do."""

import math

from crisp.data.task import videos_of
from crisp.errors import InputError
from crisp.levels import effective, key
from crisp.training.trainee import iterations_of
from sweeper.devices import Claim, Node
from sweeper.estimate import show_estimate
from sweeper.results.tables import print_table, say
from sweeper.search.rounds import Rounds
from sweeper.search.sampling import rescoring_trials
from sweeper.search.studies import Study, studies_of
from sweeper.spec.models import Spec


def checked_studies(spec: Spec) -> list[Study]:
    for earlier in spec.sweep.reuse:
        if not (earlier / "shared").is_dir():
            raise InputError(f"sweep.reuse names {earlier}, which holds no base. Give the --out of an earlier run.")
    studies = studies_of(spec)
    for name in dict.fromkeys(name for study in studies for name in study.levels):
        if not any(study.levels.get(name) for study in studies):
            say(f"search.{name} changes nothing with these settings, and is left out.")
    return studies


def plan(spec: Spec, measure: bool = False) -> None:
    studies = checked_studies(spec)
    here = [Node.local()]
    try:
        claim = Claim.of(spec.resources, here)
        devices = claim.slots(here)
        say(f"This machine holds {_count(devices, 'pack')} at a time, on {claim}.")
    except InputError as error:
        devices = 1
        say(f"This machine cannot run the sweep itself: {error}")
    bases = {key(study.config, "base") for study in studies}
    say(f"{_count(len(studies), 'study', 'studies')}, whose baselines share {_count(len(bases), 'base')}.")
    for study in studies:
        say()
        _show(study, devices)
        if measure:
            show_estimate(study, rounds_of(study, devices), Claim.of(spec.resources, here))


def rounds_of(study: Study, devices: int) -> list[list[int]]:
    """The sizes of the packs in each round that trains, if no searched key keeps trials apart."""
    rounds = Rounds.of(study, devices)
    training = study.trials - rescoring_trials(study)
    sizes = [min(rounds.size, training - first) for first in range(0, training, rounds.size)]
    return [list(map(len, rounds.cut(size))) for size in sizes]


def _show(study: Study, devices: int) -> None:
    task, rounds, sizes = study.task, Rounds.of(study, devices), rounds_of(study, devices)
    videos = ", ".join(f"{len(own.videos)} {part}" for part, own in task.parts.items())
    at_most = "at most " if math.isfinite(study.space.size) and 1 < study.space.size < study.trials else ""
    say(f"Study {study.name}: {at_most}{_count(study.trials, 'trial')} of {study.config.method}. Videos: {videos}.")
    print_table(
        ["step", "iterations", "train videos", "valid videos", "classes"],
        [
            [step.index, iterations_of(effective(study.config), step)]
            + [len(videos_of(part, step)) for part in (task.train, task.valid)]
            + [", ".join(step.classes)]
            for step in task.steps
        ],
    )
    packs = [size for own in sizes for size in own]
    usable = max(map(len, sizes)) if rounds.waits else len(packs)
    say(
        f"{_count(len(sizes), 'round')} in {_count(len(packs), 'pack')} of up to {_count(max(packs), 'trial')}; "
        f"it can use {_count(usable, 'device')} at a time. Sampler {study.sweep.sampler}, pruner {rounds.pruner}."
    )
    if rescored := rescoring_trials(study):
        say(f"Its last {_count(rescored, 'trial')} only rescore the leaders.")
    if not study.shares:
        say(f"{study.config.method} trains the whole network, so its trials share only the base.")
    if unseen := [name for name in task.classes if not any(name in video.classes for video in task.valid.videos)]:
        say(f"No validation video holds {', '.join(unseen)}, so their AP is undefined.")
    for name, level in study.levels.items():
        if level in ("pretrain", "base"):
            say(f"{name} prevents sharing: each of its values needs its own base and its own packs.")
        elif level == "pack" and study.shares:
            say(f"{name} prevents sharing: each of its values needs its own packs.")
        elif level == "score":
            say(f"{name} is score-only: it needs no training.")
        elif level is None:
            say(f"{name} is not read here, and is left out of this study.")


def _count(number: int, one: str, many: str = "") -> str:
    return f"{number} {one if number == 1 else many or one + 's'}"
