"""The one training loop: a pack of trials over a learner, in lockstep on the same batches."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter

import torch

from crisp.cache import Cache
from crisp.compute import is_out_of_memory
from crisp.data.batch import Batch
from crisp.prefetch import ahead
from crisp.settings import Points
from crisp.tensors import Tensors
from crisp.training.draws import Draws, draw
from crisp.training.learner import Company, Learner
from crisp.training.memory import Portions
from crisp.training.trainee import Trainee

CURVE_POINTS = 100


@dataclass
class Loop:
    learner: Learner
    trainees: list[Trainee]
    batches: Callable[[int], Batch]
    points: Points
    seed: int
    portions: Portions
    pool: int | None = None
    cache: Cache = field(default_factory=lambda: Cache(0))
    _companies: list[Company] = field(default_factory=list)

    @property
    def iterations(self) -> int:
        return max(trainee.iterations for trainee in self.trainees)

    def run(self, start: int = 0) -> Iterator[int]:
        """Train from iteration `start` on, yielding the number of iterations done after each."""
        iterations = range(start, self.iterations)
        loaded = ahead(self._batch, iterations, self.learner.compute.loaders)
        for iteration, batch in zip(iterations, loaded, strict=False):
            active = [trainee for trainee in self.trainees if trainee.trains_at(iteration)]
            if not active:
                break
            batch = self.learner.prepare(batch)
            draws = draw(self.points, batch, self.learner.stages, self.seed, iteration, self.learner.compute)
            self._update(active, self._gradients_in_memory(active, batch, draws, iteration), iteration)
            yield iteration + 1
        for trainee in self.trainees:
            trainee.forget_gradients()
            if not trainee.diverged and not torch.nn.utils.get_total_norm(trainee.trained.values()).isfinite():
                trainee.diverged = f"iteration {trainee.iterations}: the weights are not finite"
        self.learner.conclude([trainee for trainee in self.trainees if not trainee.diverged])

    def gradients(self, active: list[Trainee], batch: Batch, draws: Draws, iteration: int = 0) -> Tensors:
        """Leave each trainee's gradient on its tensors. Returns the unweighted losses [stages, R] and their `total`."""
        learner, compute = self.learner, self.learner.compute
        for trainee in active:
            trainee.forget_gradients()
        frozen = None
        if learner.frozen:
            frozen = self.cache.features(
                ("features", self._index(iteration)), partial(learner.encode, batch), compute.device
            )
        companies = self._regroup(active)
        sources = [self._open(company) for company in companies]
        sums: list[Tensors] = [{} for _ in companies]
        for part in batch.parts(self.portions.clips_of(batch, compute.device), compute.device):
            for company, total in zip(companies, sums, strict=True):
                with self.portions.measuring(part), compute.autocast():
                    features = frozen.map(itemgetter(part.clips)) if frozen else learner.encode(part)
                    losses = learner.losses(company, features, part, draws.of(part))
                weighted = [(company.loss_weights[name] * loss).sum(0) for name, loss in losses.items()]
                losses["total"] = torch.stack(weighted).sum(0)
                own = zip(company.trainees, losses["total"].unbind(), strict=True)
                torch.autograd.backward([trainee.scaler.scale(loss) for trainee, loss in own])
                total.update({name: loss.detach() + total.get(name, 0) for name, loss in losses.items()})
        for company, source in zip(companies, sources, strict=True):
            reached = {name: grad for name in source if (grad := company.heads[name].grad) is not None}
            torch.autograd.backward([source[name] for name in reached], list(reached.values()))
        return {name: torch.cat([total[name] for total in sums], -1) for name in sums[0]}

    def _index(self, iteration: int) -> int:
        return iteration % self.pool if self.pool else iteration

    def _batch(self, iteration: int) -> Batch:
        return self.cache.get(self._index(iteration), partial(self.batches, self._index(iteration)))

    def _regroup(self, active: list[Trainee]) -> list[Company]:
        size = self.portions.trials
        groups = [active[first : first + size] for first in range(0, len(active), size)]
        if groups != [company.trainees for company in self._companies]:
            self._companies = [Company(group, self.learner.compute) for group in groups]
        return self._companies

    def _open(self, company: Company) -> Tensors:
        """Give the company's heads this iteration's values, as leaves on which all parts of the batch collect their
        gradients. Returns the tensors behind those leaves."""
        heads = company.heads
        names = [name for name in company.trainees[0].trained if name not in self.learner.network_names]
        shared = [name for name in names if all(name in trainee.trained for trainee in company.trainees)]
        source = {name: torch.stack([trainee.trained[name] for trainee in company.trainees]) for name in shared}
        source |= self.learner.inputs(company)
        heads.tensors.update(
            {name: tensor.detach().requires_grad_(tensor.requires_grad) for name, tensor in source.items()}
        )
        return source

    def _gradients_in_memory(self, active: list[Trainee], batch: Batch, draws: Draws, iteration: int) -> Tensors:
        """`gradients`, in ever smaller portions for as long as memory runs out."""
        while True:
            clips = self.portions.clips_of(batch, self.learner.compute.device)
            try:
                return self.gradients(active, batch, draws, iteration)
            except (RuntimeError, MemoryError) as error:
                if not (is_out_of_memory(error) and self.portions.shrink(clips, len(active))):
                    raise

    def _update(self, active: list[Trainee], losses: Tensors, iteration: int) -> None:
        norms = torch.stack([trainee.clip() for trainee in active])
        rows = torch.stack([norms, *(loss.reshape(-1, len(active)).sum(0) for loss in losses.values())]).T.tolist()
        for trainee, (norm, *values) in zip(active, rows, strict=True):
            record = dict(zip(losses, values, strict=True))
            if not math.isfinite(record["total"]):
                trainee.diverged = f"iteration {iteration + 1}: the loss is not finite"
            # Under float16 an overflowing gradient is routine: the scaler skips the update and lowers its scale.
            elif not math.isfinite(norm) and not trainee.scaler.is_enabled():
                trainee.diverged = f"iteration {iteration + 1}: the gradient is not finite"
            else:
                trainee.update(iteration)
                if (trainee.iterations - 1 - iteration) % math.ceil(trainee.iterations / CURVE_POINTS) == 0:
                    weights = trainee.loss_weights | {"total": 1.0}
                    trainee.curve.append({"iteration": iteration + 1} | {n: v for n, v in record.items() if weights[n]})
