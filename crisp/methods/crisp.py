"""CRISP (arXiv 2508.10432): a bank of queries per step, with semantic prompts, ISC, PCA initialisation and IC."""

from functools import cached_property
from typing import cast

import torch
from torch import Tensor

from crisp.compute import Compute
from crisp.data.scenarios import Step
from crisp.errors import InputError
from crisp.methods.method import Method
from crisp.model import banks
from crisp.model.decoder import Injection
from crisp.model.query_init import new_queries
from crisp.model.text import prompt_encoder
from crisp.plugins import Initialiser, added, custom_settings
from crisp.seeds import seed_of
from crisp.settings import Config, Recipe
from crisp.tensors import Tensors
from crisp.training.learner import Company, Learner, Pass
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
        banks.start_name(bank): _start(old, count, config, step),
        **{banks.position_name(bank, layer): position for layer in range(config.model.decoder_layers)},
        **banks.under(weights, banks.mask_mlp_name(0), banks.mask_mlp_name(bank)),
        **class_mlp,
        **{name: row.repeat_interleave(classes, 0) for name, row in last.items()},
        **banks.under(weights, banks.NO_OBJECT_MLP),
    }


def _start(old: list[Tensor], count: int, config: Config, step: Step) -> Tensor:
    init = config.incremental.init
    if not (own := added(config, Initialiser).get(init.method)):
        return new_queries(old, count, init, step.seed(config))
    rng = torch.Generator().manual_seed(seed_of("queries", init.seed, step.seed(config)))
    queries = own.start([bank.to("cpu", copy=True) for bank in old], count, custom_settings(config)[init.method], rng)
    if queries.shape != (wanted := (count, old[0].shape[1])):
        raise InputError(f"The initialiser {init.method} returns {list(queries.shape)}. Make it {list(wanted)}.")
    return queries


class CrispLearner(Learner):
    @cached_property
    def stages(self) -> list[int]:
        last = self.config.model.decoder_layers
        return [0, last] if self.step.index and self.config.incremental.stages == "first_last" else super().stages

    @cached_property
    def _tokens(self) -> Tensor:
        assert self.config.text_encoder
        names = [name.replace("_", " ") for name in self.step.classes]
        return prompt_encoder(self.config.text_encoder, self.compute).tokenise(names)

    def inputs(self, company: Company) -> Tensors:
        """The prompts [R, K, D], which are zero for a trial that uses none."""
        name, width = banks.context_name(self.bank), self.network.sizes.width
        contexts = {
            row: trainee.trained[name] for row, trainee in enumerate(company.trainees) if name in trainee.trained
        }
        if not contexts:
            return {}
        prompts = torch.stack(list(contexts.values()))
        if self.config.text_encoder:
            prompts = prompt_encoder(self.config.text_encoder, self.compute)(self._tokens, prompts, width)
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

    def extra_losses(self, done: Pass) -> Tensors:
        company, batch = done.company, done.batch
        start = company.heads[banks.start_name(self.bank)]
        isc = ic = start.new_zeros(1, len(start))
        if any(trainee.loss_weights["isc"] for trainee in company.trainees):
            by_cosine = company.each("by cosine", lambda recipe: recipe.isc_similarity == "cosine")
            isc = consistency_loss(start, company.heads[PROMPTS], by_cosine)[None] * batch.share
        if any(trainee.loss_weights["ic"] for trainee in company.trainees):
            ic = correlation_loss(torch.stack(done.decoded.states), self._ic_target(company, start), batch)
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


CRISP = Method(
    base="crisp",
    steps="banks",
    freezes=True,
    grow=grow,
    learner=CrispLearner,
    reads=(
        "incremental.init",
        "incremental.queries",
        "incremental.stages",
        "inference.delta_base",
        "inference.delta_new",
    ),
)
