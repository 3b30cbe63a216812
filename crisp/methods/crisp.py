"""CRISP (arXiv 2508.10432): a bank of queries per step, with semantic prompts, ISC, PCA initialisation and IC."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import torch
from torch import Tensor

from crisp.compute import Compute
from crisp.data.batch import Batch
from crisp.data.scenarios import Step
from crisp.methods.method import Method, all_stages
from crisp.model import banks
from crisp.model.decoder import Decoded, Injection
from crisp.model.network import Network
from crisp.model.query_init import new_queries
from crisp.model.text import prompt_encoder
from crisp.settings import Config, Recipe, TextEncoder
from crisp.tensors import Tensors
from crisp.training.learner import Company, Learner
from crisp.training.losses import consistency_loss, correlation_loss, cosines

PROMPTS = "prompts"


def grow(weights: Tensors, config: Config, step: Step, rng: torch.Generator, compute: Compute) -> Tensors:
    width, classes = config.model.width, len(step.classes)
    if step.index == 0:
        heads = banks.random_mlp(banks.NO_OBJECT_MLP, width, 1, rng)
        heads |= banks.random_mlp(banks.class_mlp_name(0), width, classes, rng)
    else:
        heads = _new_bank(weights, config, step)
    if (config.incremental if step.index else config.base).uses_prompts:
        token_width = prompt_encoder(config.text_encoder, compute).token_width if config.text_encoder else width
        heads[banks.context_name(step.index)] = torch.randn(classes, token_width, generator=rng)
    return heads


def _new_bank(weights: Tensors, config: Config, step: Step) -> Tensors:
    bank, settings, classes = step.index, config.incremental, len(step.classes)
    count = classes if settings.queries == "per_class" else settings.queries
    old = [weights[banks.start_name(earlier)] for earlier in range(bank)]
    position = weights[banks.BASE_POSITIONS].mean(0).repeat(count, 1)
    class_mlp = banks.under(weights, banks.NO_OBJECT_MLP, banks.class_mlp_name(bank))
    last = banks.under(class_mlp, banks.class_mlp_name(bank) + ".layers.2")
    return {
        banks.start_name(bank): new_queries(old, count, settings.init, step.seed(config)),
        **{banks.position_name(bank, layer): position for layer in range(config.model.decoder_layers)},
        **banks.under(weights, banks.mask_mlp_name(0), banks.mask_mlp_name(bank)),
        **class_mlp,
        **{name: row.repeat_interleave(classes, 0) for name, row in last.items()},
        **banks.under(weights, banks.NO_OBJECT_MLP),
    }


@dataclass
class CrispLearner(Learner):
    classes: tuple[str, ...]
    text_encoder: TextEncoder | None

    @cached_property
    def _tokens(self) -> Tensor:
        assert self.text_encoder
        return prompt_encoder(self.text_encoder, self.compute).tokenise(
            [name.replace("_", " ") for name in self.classes]
        )

    def inputs(self, company: Company) -> Tensors:
        """The prompts [R, K, D], which are zero for a trial that uses none."""
        name, width = banks.context_name(self.bank), self.network.sizes.width
        contexts = {
            row: trainee.trained[name] for row, trainee in enumerate(company.trainees) if name in trainee.trained
        }
        if not contexts:
            return {}
        prompts = torch.stack(list(contexts.values()))
        if self.text_encoder:
            prompts = prompt_encoder(self.text_encoder, self.compute)(self._tokens, prompts, width)
        rows = torch.tensor(list(contexts), device=prompts.device)
        return {PROMPTS: prompts.new_zeros(len(company.trainees), *prompts.shape[1:]).index_copy(0, rows, prompts)}

    def injection(self, company: Company) -> Injection | None:
        """ARSP (Eq. 1 and 2): each query brings its nearest prompt into self-attention."""
        recipes = [cast(Recipe, trainee.schedule) for trainee in company.trainees]
        if not any(recipe.prompts for recipe in recipes):
            return None
        prompts = company.heads[PROMPTS]
        trial = torch.arange(len(prompts), device=prompts.device)[:, None]
        before = company.each("before", lambda r: r.prompts and r.prompt_entry == "before")[:, None, None]
        after = company.each("after", lambda r: r.prompts and r.prompt_entry == "after")[:, None, None]
        each_layer = company.each("each layer", lambda r: r.prompt_match == "layer")[:, None]
        once = cosines(company.heads[banks.start_name(self.bank)].detach(), prompts.detach()).argmax(-1)

        def enter(nearest: Tensor) -> tuple[Tensor, Tensor]:
            chosen = prompts[trial, nearest]
            return chosen * before, chosen * after

        if any(recipe.prompt_match == "layer" for recipe in recipes):
            return lambda x: enter(torch.where(each_layer, cosines(x.detach(), prompts.detach()).argmax(-1), once))
        entered = enter(once)
        return lambda _: entered

    def extra_losses(self, company: Company, decoded: Decoded, batch: Batch) -> Tensors:
        start = company.heads[banks.start_name(self.bank)]
        isc = ic = start.new_zeros(1, len(start))
        if any(trainee.loss_weights["isc"] for trainee in company.trainees):
            by_cosine = company.each("by cosine", lambda recipe: recipe.isc_similarity == "cosine")
            isc = consistency_loss(start, company.heads[PROMPTS], by_cosine)[None] * (
                len(batch.labels) / len(batch.all_labels)
            )
        if any(trainee.loss_weights["ic"] for trainee in company.trainees):
            ic = correlation_loss(torch.stack(decoded.states), self._ic_target(company, start), batch)
        return {"isc": isc, "ic": ic}

    def _ic_target(self, company: Company, start: Tensor) -> Tensor:
        identity = torch.eye(start.shape[1], dtype=start.dtype, device=start.device)
        if self.bank == 0:
            return identity
        base = company.heads[banks.start_name(0)][0, : len(identity)]
        like_base = torch.block_diag(cosines(base, base), identity[len(base) :, len(base) :])
        return torch.where(
            company.each("like base", lambda r: r.ic_target == "base")[:, None, None], like_base, identity
        )


def learner(network: Network, config: Config, step: Step, compute: Compute) -> Learner:
    stages = all_stages(config)
    if step.index and config.incremental.stages == "first_last":
        stages = [stages[0], stages[-1]]
    return CrispLearner(network, step.index > 0, step.index, stages, compute, step.classes, config.text_encoder)


CRISP = Method(
    heads="banks",
    steps="banks",
    freezes=True,
    grow=grow,
    learner=learner,
    unread=("incremental.backbone_lr_factor", "incremental.loss.distillation"),
)
