"""What `confirm`'s reruns say: who wins, by how much, and whether that is more than noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any

from sweeper.search.record import Entry
from sweeper.search.trials import Trial, sign


@dataclass(frozen=True)
class Difference:
    """Paired by seed, in points of the metric."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, first: Sequence[float], second: Sequence[float], level: float, choices: int) -> "Difference":
        """A Student interval, widened for the number of pairs from which this one was chosen.

        The winner is picked on the same reruns, and a lucky run is lucky on validation and test alike. Bonferroni's
        correction holds the level whichever pair that luck picks.
        """
        from scipy.special import stdtrit

        gaps = [one - other for one, other in zip(first, second, strict=True)]
        reach = float(stdtrit(len(gaps) - 1, 1 - (1 - level) / (2 * choices))) * stdev(gaps) / math.sqrt(len(gaps))
        return cls(fmean(gaps), fmean(gaps) - reach, fmean(gaps) + reach)

    def is_gain(self, metric: str) -> bool:
        return min(sign(metric) * self.low, sign(metric) * self.high) > 0

    def words(self, metric: str, level: float) -> str:
        figures = f"{self.mean:+.2f} {metric} ({100 * level:g}% interval {self.low:+.2f} to {self.high:+.2f})"
        if self.low <= 0 <= self.high:
            return f"{figures}, which is within noise"
        return f"{figures}, a real {'gain' if self.is_gain(metric) else 'loss'}"


@dataclass(frozen=True)
class Candidate:
    trial: Trial
    reruns: list[Trial]
    """By seed."""

    @property
    def sound(self) -> bool:
        return all(rerun.state == "complete" for rerun in self.reruns)

    def records(self, split: str, step: int = -1) -> list[dict[str, Any]]:
        return [rerun.steps[step][split] if split == "test" else rerun.steps[step] for rerun in self.reruns]

    def values(self, metric: str, split: str, step: int = -1) -> list[Any]:
        return [record[metric] for record in self.records(split, step)]


@dataclass(frozen=True)
class Verdict:
    study: str
    metric: str
    level: float
    split: str
    candidates: list[Candidate]
    """The baseline first."""
    winner: Candidate
    gain: Difference | None
    """Over the baseline; None if that is the winner, or has diverged."""

    @classmethod
    def of(cls, study: str, candidates: list[Candidate], metric: str, level: float) -> "Verdict | None":
        baseline, sound = candidates[0], [own for own in candidates if own.sound]
        if not sound:
            return None
        winner = max(sound, key=lambda own: sign(metric) * fmean(own.values(metric, "valid")))
        tested = all(rerun.steps[-1].get("test", {}).get(metric) is not None for own in sound for rerun in own.reruns)
        split, gain = "test" if tested else "valid", None
        if baseline.sound and winner is not baseline:
            gain = Difference.of(
                winner.values(metric, split), baseline.values(metric, split), level, len(candidates) - 1
            )
        return cls(study, metric, level, split, candidates, winner, gain)

    @property
    def mean(self) -> float:
        return fmean(self.winner.values(self.metric, self.split))

    @property
    def sentence(self) -> str:
        videos = "the test videos" if self.split == "test" else "validation videos that the search saw"
        start = "" if self.study == "default" else f"In {self.study}, "
        result = f"{self.mean:.2f} {self.metric} on {videos}, over {len(self.winner.reruns)} fresh seeds"
        if self.winner is self.candidates[0]:
            text = f"no searched setting beats the baseline, which gives {result}."
        elif self.gain:
            text = f"trial {self.winner.trial.id} wins with {result}; against the baseline that is "
            text += f"{self.gain.words(self.metric, self.level)}."
        else:
            text = f"trial {self.winner.trial.id} wins with {result}; the baseline diverges."
        return start + text if start else text[0].upper() + text[1:]


@dataclass(frozen=True)
class Verdicts:
    studies: dict[str, Verdict] = field(default_factory=dict)
    between: list[tuple[Verdict, Verdict, Difference]] = field(default_factory=list)
    """The leading study's winner against that of each other study which is scored on the same videos and classes."""

    @property
    def sentences(self) -> list[str]:
        return [verdict.sentence for verdict in self.studies.values()] + [
            f"The winner of {one.study} against that of {other.study}: {gap.words(one.metric, one.level)}."
            for one, other, gap in self.between
        ]

    def as_json(self) -> dict[str, Any] | None:
        studies = [
            {
                "name": own.study,
                "metric": own.metric,
                "level": own.level,
                "split": own.split,
                "winner": own.winner.trial.id,
                "mean": own.mean,
                "difference": own.gain and vars(own.gain),
                "gain": bool(own.gain and own.gain.is_gain(own.metric)),
                "reruns": {candidate.trial.id: [t.id for t in candidate.reruns] for candidate in own.candidates},
                "verdict": own.sentence,
            }
            for own in self.studies.values()
        ]
        between = [
            {"studies": [one.study, other.study], "difference": vars(gap), "gain": gap.is_gain(one.metric)}
            for one, other, gap in self.between
        ]
        return {"studies": studies, "between": between} if studies else None


def judge(studies: Sequence[Entry], trials: Mapping[int, Trial]) -> Verdicts:
    verdicts = Verdicts()
    comparable: dict[tuple[Any, ...], list[Verdict]] = {}
    for study in studies:
        if not (plan := study.confirmation):
            continue
        candidates = [Candidate(trials[source], [trials[own] for own in reruns]) for source, reruns in plan["reruns"]]
        if verdict := Verdict.of(study.name, candidates, study.objectives[0], plan["level"]):
            verdicts.studies[study.name] = verdict
            classes = frozenset(verdict.winner.reruns[0].steps[-1]["per_class"])
            task = (plan["vary"], plan["videos"], verdict.split, len(verdict.winner.reruns), classes)
            comparable.setdefault(task, []).append(verdict)
    for group in comparable.values():
        first = max(group, key=lambda own: sign(own.metric) * fmean(own.winner.values(own.metric, "valid")))
        sizes = [len(own.candidates) for own in group]
        pairs = (sum(sizes) ** 2 - sum(size**2 for size in sizes)) // 2
        for other in group:
            if other is not first:
                values = (own.winner.values(own.metric, own.split) for own in (first, other))
                verdicts.between.append((first, other, Difference.of(next(values), next(values), first.level, pairs)))
    return verdicts
