"""A spec: the settings of one sequence, and what to sweep around them."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from crisp.errors import InputError
from crisp.evaluation.metrics import Metric
from crisp.sections import Settings, checked, declared, lookup, merge, setting
from crisp.settings import Config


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
    rounds: Literal["auto"] | PositiveInt = setting(
        "auto",
        "Most rounds in which `tpe` and `gp` are asked, under `share: auto`. Each runs the encoder again, so `auto` is "
        "2, or up to 4 where that makes no more packs.",
    )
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
        "auto", "`auto` follows WANDB_MODE if it is set; else it is online when logged in, and offline otherwise."
    )


_WORD = r"^[\w.,:+-]+$"
_KUBERNETES_NAME = r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"


class Slurm(Settings):
    partition: str | None = setting(None, "The partition.", pattern=_WORD)
    account: str | None = setting(None, "The account to charge.", pattern=_WORD)
    qos: str | None = setting(None, "The quality of service.", pattern=_WORD)
    time: str = setting("24:00:00", "Limit of one job, which requeues itself two minutes before.", pattern=_WORD)
    nodes: PositiveInt = setting(1, "Machines.")
    gpus: NonNegativeInt = setting(1, "GPUs per machine.")
    gpu_type: str | None = setting(None, "Such as `a100`.", pattern=_WORD)
    cpus: PositiveInt = setting(8, "Cores per machine.")
    memory: str | None = setting(None, "Per machine, such as `64G`; null for the partition's default.", pattern=_WORD)
    options: list[Annotated[str, Field(pattern=r"^-[^\r\n]+$")]] = setting([], "Further options of sbatch, one each.")
    setup: list[str] = setting([], "Shell lines that run first, such as `module load cuda`.")
    python: str | None = setting(None, "The nodes' Python; null for the one that launches.")


class KubeRay(Settings):
    image: str = setting("crisp-sweeper", "The image built from `launch/Dockerfile`, as the cluster can pull it.")
    namespace: str = setting("default", "The namespace.", pattern=_KUBERNETES_NAME)
    volume_claim: str = setting("crisp-shared", "A ReadWriteMany claim for data and --out.", pattern=_KUBERNETES_NAME)
    mount_path: Path = setting("/shared", "Where the pods and the launching machine both mount it.")
    workers: PositiveInt = setting(1, "Worker pods.")
    gpus: NonNegativeInt = setting(1, "GPUs per worker.")
    cpus: PositiveInt = setting(8, "Cores per worker.")
    memory: str = setting("48Gi", "Memory per worker.", pattern=r"^\d+[KMGT]i?$")
    wandb_secret: str | None = setting(None, "A Secret with the key WANDB_API_KEY.", pattern=_KUBERNETES_NAME)


ROWS, ROW = "rows", "row"
"""The key of the named rows under `compare`, and that of one row in a study's name."""


class Spec(Config):
    search: dict[str, Any] = setting(
        {}, "From dotted keys to a list of choices, or to `{low, high, log, step}`.", "run"
    )
    compare: dict[str, Any] = setting(
        {},
        "From dotted keys to lists of values, and from `rows` to named settings: a study for each combination.",
        "run",
    )
    sweep: Sweep = setting({}, "The search.", "run")
    resources: Resources = setting({}, "What a pack holds.", "run")
    wandb: Wandb = setting({}, "Logging to Weights & Biases.", "run")
    slurm: Slurm = setting({}, "For `launch --on slurm`.", "run")
    kuberay: KubeRay = setting({}, "For `launch --on kuberay`.", "run")

    @property
    def config(self) -> Config:
        return checked(Config, self.model_dump(include=set(Config.model_fields)))

    @property
    def rows(self) -> dict[str, dict[str, Any]]:
        rows = self.compare.get(ROWS) or {}
        if not isinstance(rows, dict) or not all(isinstance(own, dict | None) for own in rows.values()):
            raise InputError("compare.rows needs a name and settings for each row, such as `plain: {method: ft}`.")
        return {str(name): own or {} for name, own in rows.items()}

    def in_row(self, name: str) -> "Spec":
        """With the settings of a named row, whose `search` replaces the spec's."""
        if name not in self.rows:
            raise InputError(
                f"The sweep has the row {name}, and the spec no longer does. Put it back under compare.rows."
            )
        row = dict(self.rows[name])
        search = row.pop("search", self.search) or {}
        try:
            own = checked(Spec, merge(self.model_dump(), row) | {"search": search})
        except InputError as error:
            raise InputError(f"In the row {name}, {error}") from None
        free = {*Config.model_fields, "search"}
        free |= {f"sweep.{key}" for key in ("trials", "sampler", "pruner", "share", "rounds")}
        before, after = self.model_dump(), own.model_dump()
        for key, _, _ in declared(Spec):
            if free.isdisjoint((key, key.partition(".")[0])) and lookup(before, key) != lookup(after, key):
                raise InputError(f"The row {name} sets {key}, which holds for the whole sweep. Move it out of the row.")
        return own
