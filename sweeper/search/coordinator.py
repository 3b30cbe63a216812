"""Decides what each free device does next, and records what comes back. Knows nothing of Ray."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from crisp.errors import InputError
from crisp.files import write_text
from crisp.levels import model_facts
from crisp.training.events import StepDone
from crisp.training.pack import Member
from sweeper.folder import Folder
from sweeper.search.pruning import to_prune
from sweeper.search.record import Entry, Record
from sweeper.search.rounds import Rounds
from sweeper.search.sampling import Proposer, rescoring_trials
from sweeper.search.studies import Study
from sweeper.search.trials import Trial
from sweeper.spec.reading import to_yaml

FAILURES_IN_A_ROW = 2
DEATHS_WITHOUT_PROGRESS = 5
SECONDS_THAT_ARE_PROGRESS = 300


@dataclass(eq=False)
class Job:
    """A pack, as the coordinator follows it."""

    study: Study
    trials: list[Trial]
    rounds: Rounds
    since: float = 0.0
    deaths: int = 0
    """Of its workers in a row, each within minutes and before the end of a step."""

    @property
    def live(self) -> list[Trial]:
        return [trial for trial in self.trials if not trial.ended]


class Coordinator:
    def __init__(
        self, studies: Sequence[Study], record: Record, folder: Folder, on_end: Callable[[Trial], None]
    ) -> None:
        self._studies, self._record, self._folder, self._on_end = studies, record, folder, on_end
        self._queue: deque[Job] = deque()
        self.running: list[Job] = []
        self.exhausted: set[str] = set()
        """The studies whose points are used up."""
        self.error: str | None = None
        """Why the sweep cannot go on."""
        self._failures = 0
        self._next_pack = max((trial.pack + 1 for trial in record.trials), default=0)
        for study in studies:
            if study.name not in record.studies:
                record.save_study(
                    Entry(study.name, study.compare, study.sweep.objectives, study.identity, study.confirms)
                )
        for trial in record.trials:
            if trial.state == "running":
                record.set_state(trial, "waiting")
        for study in studies:
            packs = defaultdict(list)
            for trial in self._trials(study):
                if not trial.ended:
                    packs[trial.pack].append(trial)
            rounds = Rounds.of(study, 1)
            self._queue += [
                Job(study, own[run.start : run.stop], rounds) for own in packs.values() for run in rounds.cut(len(own))
            ]

    @property
    def finished(self) -> bool:
        return not self._queue and not self.running and not any(map(self._to_ask, self._studies))

    @property
    def counts(self) -> tuple[int, int]:
        """Trials that need no more work in this run, and all trials."""
        asked = sum(len(self._trials(study)) for study in self._studies)
        live = sum(len(job.live) for job in (*self._queue, *self.running))
        return asked - live, asked + sum(map(self._to_ask, self._studies))

    def next_job(self, devices: int) -> Job | None:
        """A pack for a free device, or None if there is none just now."""
        for study in sorted(self._studies, key=lambda study: len(self._trials(study))):
            if not (self._queue or self.error) and self._to_ask(study):
                self._ask(study, Rounds.of(study, devices))
        if self.error or not self._queue or not self._intact(self._queue[0].study):
            return None
        job = self._queue.popleft()
        job.since = time.monotonic()
        self.running.append(job)
        return job

    def job_placed(self, job: Job, placement: dict[str, Any]) -> None:
        for trial in job.live:
            self._record.start(trial, placement)

    def members(self, job: Job) -> list[Member]:
        donors = self._donors()
        members = []
        for trial in job.live:
            config, folder = job.study.at(trial.params), self._folder.trial(trial.id)
            write_text(folder / "config.yaml", to_yaml(config))
            donor = self._folder.trial(donors[trial.lineage].id) if trial.lineage in donors else None
            members.append(Member(trial.id, config, folder, donor))
        return members

    def step_done(self, job: Job, done: StepDone) -> list[int]:
        """Record a step of a whole pack. Returns the trials that are pruned."""
        live = job.live
        seconds = {name: value / len(live) for name, value in done.seconds.items()}
        for trial in live:
            if trial.id in done.records:
                job.deaths *= len(trial.steps) > done.step
                self._record.add_step(trial, done.records[trial.id], seconds)
        for trial in live:
            if trial.id in done.diverged:
                self._record.set_state(trial, "diverged", done.diverged[trial.id])
        if done.step == len(job.study.task.steps) - 1:
            for trial in job.live:
                self._failures = 0
                self._record.set_state(trial, "complete")
        # A resumed pack reports its earlier steps again, and those have been judged.
        judged = [trial for trial in job.live if len(trial.steps) == done.step + 1]
        pruned = to_prune(job.rounds.pruner, judged, self._trials(job.study), done.step, job.study.sweep.objectives)
        for trial in pruned:
            self._record.set_state(trial, "pruned")
        for trial in live:
            if trial.ended:
                self._on_end(trial)
        return [trial.id for trial in pruned]

    def job_ended(self, job: Job) -> None:
        """A pack has left its device. If it was cut short, it is next in line."""
        self.running.remove(job)
        for trial in job.live:
            self._record.set_state(trial, "waiting")
        if job.live:
            self._queue.appendleft(job)
        if not any(trial.steps for trial in job.trials) and all(trial.state == "diverged" for trial in job.trials):
            searched = set(job.study.levels.values()) & {"pretrain", "base"}
            if not searched:  # Every further trial of the study would build on the same diverged base.
                self.exhausted.add(job.study.name)

    def job_failed(self, job: Job, error: str) -> None:
        """A pack has raised. Once that happens twice with no complete trial in between, it would go on happening."""
        self.running.remove(job)
        for trial in job.live:
            self._record.set_state(trial, "failed", error)
        self._failures += 1
        if self._failures >= FAILURES_IN_A_ROW:
            self.error = f"{self._failures} packs in a row failed with {error}"

    def job_lost(self, job: Job, cause: str) -> None:
        """A pack's process or node has gone. It goes on elsewhere, unless it keeps dying without progress."""
        job.deaths = 1 if time.monotonic() - job.since > SECONDS_THAT_ARE_PROGRESS else job.deaths + 1
        if job.deaths >= DEATHS_WITHOUT_PROGRESS:
            self.job_failed(job, f"its worker died {job.deaths} times: {cause}")
        else:
            self.job_ended(job)

    def _ask(self, study: Study, rounds: Rounds) -> None:
        earlier = self._trials(study)
        training = study.trials - rescoring_trials(study)
        rescore = len(earlier) >= training
        if (rounds.waits or rescore) and any(job.study is study for job in self.running):
            return
        if not self._intact(study):
            return
        count = min(rounds.size, (study.trials if rescore else training) - len(earlier))
        proposals = Proposer(study, earlier).propose(count, rescore)
        if len(proposals) < count:
            self.exhausted.add(study.name)
        first, donors, groups = self._record.next_id, self._donors(), defaultdict(list)
        trials = []
        for number, proposal in enumerate(proposals):
            own, baseline, facts = proposal.keys, not earlier and not number, model_facts(proposal.config)
            trials.append(
                Trial(first + number, study.name, proposal.point, baseline, 0, own["score"], own["trial"], facts)
            )
            # Trials of like length go together, since a pack runs its encoder for as long as its longest.
            groups[own["pack"], own["trial"] in donors].append(
                (proposal.config.incremental.iterations_per_class, own["trial"], number)
            )
        for group in groups.values():
            ordered = [trials[number] for _, _, number in sorted(group)]
            for run in rounds.cut(len(ordered)):
                pack = sorted(ordered[run.start : run.stop], key=lambda trial: trial.id)
                for trial in pack:
                    trial.pack = self._next_pack
                self._next_pack += 1
                self._queue.append(Job(study, pack, rounds))
        self._queue = deque(sorted(self._queue, key=lambda job: job.trials[0].id))
        for trial in trials:
            self._record.add_trial(trial, study.space.params(trial.params), study.space.distributions)

    def _intact(self, study: Study) -> bool:
        """Whether its files are still those that its earlier trials read."""
        try:
            if key := study.altered:
                self.error = f"{key} has changed while the sweep ran. Undo the change, and run the same command again."
        except InputError as error:
            self.error = str(error)
        return not self.error

    def _to_ask(self, study: Study) -> int:
        return 0 if study.name in self.exhausted else max(0, study.trials - len(self._trials(study)))

    def _trials(self, study: Study) -> list[Trial]:
        return self._record.studies[study.name].trials

    def _donors(self) -> dict[str, Trial]:
        return {trial.lineage: trial for trial in self._record.trials if trial.state == "complete"}
