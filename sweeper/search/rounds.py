"""How a study's trials are cut into rounds for the sampler, and into packs for the devices."""

import math
from dataclasses import dataclass

from sweeper.search.studies import Study

LARGEST_PACK = 64
FEWEST_ROUNDS, MOST_ROUNDS = 2, 4
SMALLEST_ROUND = 8


@dataclass(frozen=True)
class Rounds:
    share: int
    """Most trials in a pack."""
    size: int
    """Trials asked of the sampler at a time."""
    waits: bool
    """Whether a round starts only when the one before has ended."""
    pruner: str

    @classmethod
    def of(cls, study: Study, devices: int) -> "Rounds":
        """`auto` puts first a few rounds for the sampler to learn from, then full packs, then busy devices."""
        sweep = study.sweep
        share = 1 if not study.shares else LARGEST_PACK if sweep.share == "auto" else sweep.share
        # A pack runs its encoder for as long as any trial is left, so pruning there saves little and still errs.
        pruner = sweep.pruner if sweep.pruner != "auto" else "median" if share == 1 else "none"
        if study.confirms:
            return cls(share, study.trials, False, "none")
        if sweep.sampler in ("random", "grid"):
            return cls(share, study.trials, False, pruner)
        if sweep.share == "auto" and study.shares:
            counts = range(MOST_ROUNDS, FEWEST_ROUNDS - 1, -1) if sweep.rounds == "auto" else [sweep.rounds]
            sizes = (math.ceil(study.trials / max(1, min(n, study.trials // SMALLEST_ROUND))) for n in counts)
            return min((cls(share, size, True, pruner) for size in sizes), key=lambda own: own.packs(study.trials))
        return cls(share, share * (devices if share > 1 else 1), False, pruner)

    def packs(self, trials: int) -> int:
        """How many packs the rounds of so many trials make."""
        whole, rest = divmod(trials, self.size)
        return whole * math.ceil(self.size / self.share) + math.ceil(rest / self.share)

    def cut(self, count: int) -> list[range]:
        """As few packs as hold `count` trials, of nearly equal size."""
        packs = math.ceil(count / self.share)
        return [range(index * count // packs, (index + 1) * count // packs) for index in range(packs)]
