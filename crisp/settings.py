"""Every setting of one sequence, with its meaning, its range and the level at which it first matters."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic import NonNegativeInt as Natural
from pydantic import PositiveInt as Count
from pydantic.fields import FieldInfo

from crisp.errors import InputError, suggest

Level = Literal["pretrain", "base", "pack", "trial", "score", "run"]
LEVELS: tuple[Level, ...] = get_args(Level)
NORM_GROUPS = 32
Side = Annotated[int, Field(ge=16, le=4096)]


def setting(default: Any, description: str, level: Level | None = None, **limits: Any) -> Any:
    """A field. Without a level of its own it has that of the section around it."""
    return Field(default, description=description, json_schema_extra={"level": level} if level else None, **limits)


class Settings(BaseModel):
    """A frozen section that refuses unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        serialize_by_alias=True,
        validate_default=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _switch_is_no_number(cls, value: Any, info: Any) -> Any:
        kind = cls.model_fields[info.field_name].annotation
        if isinstance(value, bool) and bool not in (kind, *get_args(kind)):
            raise ValueError("this is not a switch, so true and false do not apply")
        return value


class Split(Settings):
    valid: float = setting(0.1, "Share of each class's videos set aside for validation.", gt=0, le=0.45)
    test: float = setting(0.1, "Share set aside for testing, which no search sees.", ge=0, le=0.45)
    seed: Natural = setting(0, "Chooses the videos that are set aside.")


class Generate(Settings):
    classes: int = setting(8, "Number of classes; each is a colour and a shape.", ge=1, le=12)
    videos: int = setting(400, "Number of videos, before the split.", ge=1, le=100_000)
    frames: int = setting(4, "Frames in a video.", ge=1, le=10_000)
    size: Side = setting(64, "Height and width in pixels.")
    seed: Natural = setting(0, "Chooses the videos' contents.")


class Data(Settings):
    train: Path | None = setting(None, "YouTube-VIS annotation file to train on.")
    frames: Path | dict[Literal["train", "valid", "test"], Path] | None = setting(
        None, "Folder that the files' `file_names` start from, or one such folder per split."
    )
    valid: Path | None = setting(None, "Validation file. Without one, valid and test are set aside from train.", "pack")
    test: Path | None = setting(None, "Test file; the search never scores it.", "run")
    train_on: Literal["train", "all"] = setting(
        "train", "`all` also trains on valid and test, for a final model; its metrics are then no estimate of anything."
    )
    split: Split = setting({}, "How parts of train are set aside.")
    generate: Generate | None = setting(None, "Generated videos of moving shapes, used when `data.train` is not given.")


class Backbone(Settings):
    stem_channels: Count = setting(64, "Channels of the ResNet's stem.")
    blocks: list[Count] = setting([3, 4, 6, 3], "Bottleneck blocks in each group.", min_length=4, max_length=4)
    bottleneck_channels: list[Count] = setting(
        [64, 128, 256, 512], "Inner channels of each group.", min_length=4, max_length=4
    )
    out_channels: list[Count] = setting(
        [256, 512, 1024, 2048], "Output channels of each group.", min_length=4, max_length=4
    )


class Model(Settings):
    weights: Literal["coco"] | Path | None = setting(
        "coco",
        "Starting weights: `coco`, a `.pkl`, `.pth` or `.safetensors` file, or null for a random start.",
        union_mode="left_to_right",
    )
    backbone: Backbone = setting({}, "The ResNet.")
    width: int = setting(256, "Width of the pixel decoder and the queries.", gt=0, multiple_of=NORM_GROUPS)
    mask_dim: Count = setting(256, "Channels of the mask features.")
    heads: Count = setting(8, "Attention heads.")
    encoder_layers: Count = setting(6, "Deformable attention layers.")
    encoder_ffn: Count = setting(1024, "Hidden width of their feed-forward blocks.")
    encoder_points: Count = setting(4, "Sampling points per head and level.")
    decoder_layers: Count = setting(9, "Masked-attention layers.")
    decoder_ffn: Count = setting(2048, "Hidden width of their feed-forward blocks.")
    queries: Count = setting(100, "Queries of the base.")
    pixel_mean: list[float] = setting([123.675, 116.28, 103.53], "RGB mean, 0 to 255.", min_length=3, max_length=3)
    pixel_std: list[Annotated[float, Field(gt=0)]] = setting(
        [58.395, 57.12, 57.375], "RGB standard deviation.", min_length=3, max_length=3
    )
    size_divisor: Count = setting(32, "Frames are padded to a multiple of this.")

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide width ({self.width})")
        return self


class TextEncoder(Settings):
    name: str = setting("ViT-B-32-quickgelu", "An open_clip model.")
    weights: str = setting("openai", "Its pretrained tag, or a file of its weights.")


class Points(Settings):
    count: Count = setting(12544, "Points at which a mask is compared, per frame.")
    oversample: float = setting(3.0, "Candidates drawn per point, to find the uncertain ones.", ge=1)
    importance: float = setting(0.75, "Share of the points that are the most uncertain candidates.", ge=0, le=1)


class Clips(Settings):
    batch: Count = setting(16, "Clips per iteration.")
    frames: Count = setting(2, "Frames per clip.")
    reach: Count = setting(20, "A clip's frames lie within this many of its reference frame.")
    short_sides: list[Side] = setting([360, 480], "Each clip's short side is one of these.", min_length=1)
    max_long_side: Side = setting(1333, "Frames shrink further if their long side would pass this.")
    flip: bool = setting(True, "Mirror half of the clips.")
    other_objects: Literal["drop", "no_object"] = setting(
        "drop", "Objects of other steps are dropped, or kept with an empty mask and the no-object label (released)."
    )
    departed_objects: Literal["keep", "no_object"] = setting(
        "keep", "An object absent from a clip's last frame keeps its label, or gets the no-object label (released)."
    )
    test_short_side: Side = setting(360, "Short side at inference.", "pack")


class SegmentationLoss(Settings):
    class_: float = setting(2.0, "Weight of the class loss and matching cost.", ge=0, alias="class")
    bce: float = setting(5.0, "Weight of the masks' binary cross-entropy, in loss and matching.", ge=0)
    dice: float = setting(5.0, "Weight of the dice loss, in loss and matching.", ge=0)
    no_object: float = setting(0.1, "Weight of a no-object label within the class loss.", gt=0)


class BaseLoss(SegmentationLoss):
    isc: float = setting(3.0, "Weight of ISC, which pulls each query to its prompt.", ge=0)
    ic: float = setting(0.0, "Weight of IC, here against the identity.", ge=0)


class IncrementalLoss(BaseLoss):
    ic: float = setting(3.0, "Weight of IC, which keeps the bank's cosine matrix near its target.", ge=0)
    distillation: float | None = setting(None, "Weight of distillation, for methods that have a teacher.", ge=0)


class Schedule(Settings):
    lr: float = setting(1e-4, "Learning rate of AdamW.", gt=0)
    backbone_lr_factor: float = setting(0.1, "Factor on the backbone's rate, where it trains.", ge=0)
    weight_decay: float = setting(0.05, "Weight decay; norms and embeddings have none.", ge=0)
    clip_norm: float = setting(0.01, "Limit on the norm of a trial's whole gradient.", gt=0)
    decay_at: float = setting(2 / 3, "Share of the iterations after which the rate drops.", ge=0, le=1)
    decay_factor: float = setting(0.1, "Factor on the rate from then on.", ge=0, le=1)
    loss: SegmentationLoss = setting({}, "Loss weights.")


class Pretrain(Schedule):
    iterations: Natural = setting(0, "Iterations on generated shapes of every hue, which stand in for COCO.")
    batch: Count = setting(8, "Clips per iteration.")
    size: Side = setting(64, "Height and width of the generated frames.")
    seed: Natural = setting(0, "Seed of pretraining. Like COCO weights, it does not follow `seed`.")


class Recipe(Schedule):
    """What the base and the incremental steps have in common."""

    prompts: bool = setting(True, "ARSP: add each query's semantic prompt to the self-attention values.")
    prompt_match: Literal["once", "layer"] = setting(
        "once", "Match prompts once to the learned queries (released), or to each layer's queries (Eq. 2)."
    )
    prompt_entry: Literal["before", "after"] = setting(
        "before", "Prompts enter before the value projection (released), or after it (Eq. 2)."
    )
    isc_similarity: Literal["cosine", "dot"] = setting("cosine", "ISC on cosines (Eq. 3), or dot products (released).")
    loss: BaseLoss = setting({}, "Loss weights.")

    @property
    def uses_prompts(self) -> bool:
        return self.prompts or self.loss.isc > 0


class Base(Recipe):
    iterations: Natural = setting(1500, "Iterations of step 0.")


class QueryInit(Settings):
    method: Literal["pca", "mean", "random"] = setting("pca", "Where new queries start; `mean` is ECLIPSE.")
    select: Literal["top", "bottom", "random"] = setting("top", "Which principal components, by variance.")
    align: Literal["mean_norm", "spectrum", "mean_shift", "none"] = setting(
        "mean_norm", "How unit components are brought to the scale of the old queries."
    )
    scale: float = setting(1.0, "A further factor on the components or the random queries.", gt=0)
    sign: Literal[1, -1] = setting(1, "Sign of the components; the release negates them.")
    seed: Natural = setting(0, "Seed of random queries, random selection and fill-up directions.")


class Incremental(Recipe):
    iterations_per_class: Natural = setting(150, "A step's iterations, per new class.")
    loss: IncrementalLoss = setting({}, "Loss weights.")
    ic_target: Literal["base", "identity"] = setting(
        "base", "IC aims at the cosines of the first base queries (released), or at the identity."
    )
    init: QueryInit = setting({}, "The start of a new bank's queries.")
    queries: Count | Literal["per_class"] = setting(10, "Queries in a new bank, or one per new class.", "pack")
    stages: Literal["first_last", "all"] = setting("first_last", "Decoder stages with a segmentation loss.", "pack")
    pool: Count | None = setting(
        None, "Cycle through this many fixed batches a step, and cache their features.", "pack"
    )
    seed: Natural = setting(0, "Varies every draw of the steps from 1 on, on the same base.", "pack")


class Inference(Settings):
    top_k: Count = setting(10, "Results per video.")
    delta_base: float = setting(0.5, "Logit manipulation's delta for the base queries.")
    delta_new: float | Annotated[list[float], Field(min_length=1)] = setting(
        0.6, "The delta of later banks; in a list, the last value serves all further banks."
    )
    window: int = setting(100, "Longer videos are decoded in linked windows of this many frames.", "pack", ge=2)


class Tracker(Settings):
    alpha: float = setting(0.75, "Share of appearance in a per-frame tracker's similarity.", ge=0, le=1)
    memory: Count = setting(5, "Frames that such a tracker remembers.")


class Cache(Settings):
    pool_gb: float = setting(8.0, "Host memory for the features of `incremental.pool`, per device.", ge=0)
    validation_gb: float = setting(2.0, "Host memory for the validation videos' features, per pack.", ge=0)


class Config(Settings):
    """One sequence."""

    data: Data = setting({}, "The videos.", "base")
    scenario: Annotated[str, Field(pattern=r"^[1-9]\d*(-[1-9]\d*)?$")] | list[list[str]] = setting(
        "20-4", "`BASE-NEW` numbers of classes, or a list of class names for each step.", "base"
    )
    class_order: Natural | list[str] | None = setting(None, "Null for the order of ids, a seed, or names.", "base")
    method: Literal["crisp", "eclipse", "ft"] = setting("crisp", "The continual method.", "base")
    architecture: Literal["mask2former"] = setting("mask2former", "The network.", "pretrain")
    seed: Natural = setting(0, "Seed of the sequence, and of a sweep's sampler.", "base")
    precision: Literal["auto", "float32", "bfloat16", "float16", "float64"] = setting(
        "auto", "`auto` is mixed precision where the device has it, and float32 elsewhere.", "pretrain"
    )
    model: Model = setting({}, "Sizes and starting weights.", "pretrain")
    text_encoder: TextEncoder | None = setting({}, "Makes the prompts; with null the learned vectors are they.", "base")
    points: Points = setting({}, "Where masks are compared.", "pretrain")
    pretrain: Pretrain = setting({}, "Training before step 0, for models without COCO weights.", "pretrain")
    clips: Clips = setting({}, "Batches and augmentation.", "base")
    base: Base = setting({}, "Step 0.", "base")
    incremental: Incremental = setting({}, "Steps from 1 on.", "trial")
    inference: Inference = setting({}, "From queries to results.", "score")
    tracker: Tracker = setting({}, "For per-frame architectures; `mask2former` does not read it.", "score")
    cache: Cache = setting({}, "Limits of the feature caches, which never change a result.", "run")
    checkpoint_seconds: float = setting(120.0, "Most training time that a crash can cost, inside a step.", "run", gt=0)


S = TypeVar("S", bound=Settings)


def declared(section: type[Settings], prefix: str = "", level: Level = "run") -> Iterator[tuple[str, Level, FieldInfo]]:
    """Every setting under a section: its dotted key, its level and its field."""
    for name, field in section.model_fields.items():
        extra: Any = field.json_schema_extra or {}
        key, own = prefix + (field.alias or name), extra.get("level", level)
        kinds = (field.annotation, *get_args(field.annotation))
        inner = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Settings)), None)
        if inner:
            yield from declared(inner, key + ".", own)
        else:
            yield key, own, field


def lookup(tree: Any, key: str) -> Any:
    """The value at a dotted key of nested dicts; None under a section that is null."""
    for name in key.split("."):
        tree = tree.get(name) if isinstance(tree, dict) else None
    return tree


def merge(below: Any, above: Any) -> Any:
    """Nested dicts merged key by key, with `above` winning. A key of `above` may be dotted."""
    if not isinstance(above, Mapping):
        return above
    merged = dict(below) if isinstance(below, Mapping) else {}
    for key, value in above.items():
        name, dot, rest = str(key).partition(".")
        merged[name] = merge(merged.get(name), {rest: value} if dot else value)
    return merged


def changed(settings: S, values: Mapping[str, Any]) -> S:
    """A checked copy with the given dotted keys set."""
    return checked(type(settings), merge(settings.model_dump(), values))


def checked(section: type[S], tree: Any) -> S:
    """Build settings from nested dicts, or raise one message about the first thing wrong."""
    try:
        return section.model_validate(tree)
    except ValidationError as error:
        raise InputError(_explain(error, [key for key, _, _ in declared(section)])) from None


def _explain(error: ValidationError, keys: list[str]) -> str:
    problems = error.errors()
    places = [".".join(map(str, problem["loc"])) for problem in problems]
    known = {".".join(key.split(".")[:depth]) for key in keys for depth in range(1, key.count(".") + 2)}
    if problems[0]["type"] == "extra_forbidden":
        return f"{places[0]} is not a setting.{suggest(places[0], known) or ' Remove it.'}"
    # pydantic appends the branch of a union to the place, and reports each branch on its own.
    key = max((name for name in known if f"{places[0]}.".startswith(f"{name}.")), key=len, default=places[0])
    mine = [problem for problem, place in zip(problems, places, strict=True) if f"{place}.".startswith(f"{key}.")]
    reasons = "; or ".join(dict.fromkeys(problem["msg"].removeprefix("Value error, ") for problem in mine))
    received = problems[0]["input"]
    value = "" if isinstance(received, dict) else f" is {received!r:.80}"
    return f"{key or 'The spec'}{value}: {reasons}."
