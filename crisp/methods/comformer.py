"""CoMFormer (arXiv 2211.13999): pseudo-labels, and distillation that follows the teacher's belief in an object."""

from dataclasses import replace

from torch import Tensor

from crisp.data.batch import Batch
from crisp.methods.ft import FT
from crisp.tensors import Tensors
from crisp.training.learner import Pass
from crisp.training.teacher import Student


class ComformerLearner(Student):
    finds_old_objects = True

    def extra_losses(self, done: Pass) -> Tensors:
        total = self._beliefs(done.batch.whole or done.batch).sum((1, 3))
        weighted = (self._beliefs(done.batch) * self.folded_divergence(done)).sum((1, 3))
        return {"distillation": weighted / total.where(total > 0, 1)}

    def _beliefs(self, batch: Batch) -> Tensor:
        return (1 - self.distilled(batch.notes["teacher"].transpose(0, 1))[..., -1].exp()).square()


COMFORMER = replace(
    FT,
    steps="comformer",
    learner=ComformerLearner,
    reads=(*FT.reads, *(f"incremental.{name}" for name in ("loss.distillation", "distilled_stages", "pseudo_labels"))),
    defaults={
        "incremental.loss.distillation": 10.0,
        "incremental.pseudo_labels.overlap": 0.5,
        "incremental.pseudo_labels.strict": False,
    },
)
