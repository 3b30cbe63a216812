"""A spec: the settings of one sequence, and what to sweep around them."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from crisp.evaluation.metrics import Metric
from crisp.settings import Config, Settings, checked, setting


class Range(Settings):
    low: float = Field(description="The least value.")
    high: float = Field(description="The greatest value.")
    log: bool = Field(False, description="Spread the draws evenly over the logarithm.")
    step: float | None = Field(None, description="Draw only `low` plus multiples of this.", gt=0)


class Sweep(Settings):
    trials: int = setting(64, "Trials per study, the baseline included.", ge=1, le=100_000)
    objective: Metric | Annotated[list[Metric], Field(min_length=1)] = setting(
        "map", "A metric at the last step, or a list of them for a Pareto front."
    )
    sampler: Literal["tpe", "random", "grid", "gp"] = setting("tpe", "Chooses the points.")
    pruner: Literal["auto", "median", "halving", "none"] = setting(
        "auto", "Stops weak trials between steps. `auto` is `median` for packs of one, and `none` for larger packs."
    )
    share: Literal["auto"] | PositiveInt = setting("auto", "Most trials in a pack.")
    timeout: float | None = setting(None, "Seconds after which a run saves and stops.", gt=0)
    reuse: list[Path] = setting([], "Earlier sweep folders whose pretraining and bases are taken over where they fit.")

    @property
    def objectives(self) -> list[str]:
        return list(dict.fromkeys(self.objective)) if isinstance(self.objective, list) else [self.objective]


class Resources(Settings):
    cpus: Literal["auto"] | PositiveInt = setting("auto", "Cores per pack; `auto` divides them among the devices.")
    gpus: Literal["auto"] | Annotated[float, Field(ge=0, le=1)] = setting(
        "auto", "GPUs per pack: 0, 1, or a fraction to put several packs on one. `auto` is 1 where there are any."
    )


class Wandb(Settings):
    project: str = setting("crisp", "The W&B project.", pattern=r"^[^/\\#?%:]{1,128}$")
    entity: str | None = setting(None, "The W&B team; null for your default.")
    mode: Literal["auto", "online", "offline", "disabled"] = setting(
        "auto", "`auto` follows WANDB_MODE if it is set; else it is online when logged in and reachable, or offline."
    )


class Spec(Config):
    search: dict[str, Any] = setting(
        {}, "From dotted keys to a list of choices, or to `{low, high, log, step}`.", "run"
    )
    compare: dict[str, Any] = setting({}, "From dotted keys to lists of values: one study for each combination.", "run")
    sweep: Sweep = setting({}, "The search.", "run")
    resources: Resources = setting({}, "What a pack holds.", "run")
    wandb: Wandb = setting({}, "Logging to Weights & Biases.", "run")

    @property
    def config(self) -> Config:
        return checked(Config, self.model_dump(include=set(Config.model_fields)))
