"""Every setting of one sequence, with its meaning, its range and the level at which it first matters."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator
from pydantic import NonNegativeInt as Natural

from crisp.data.names import ClassName
from crisp.sections import Settings, setting

NORM_GROUPS = 32
SWIN_HEAD = 32
Side = Annotated[int, Field(ge=16, le=4096)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Channels = Annotated[int, Field(ge=1, le=16_384)]
Layers = Annotated[int, Field(ge=1, le=100)]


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

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if self.videos * self.frames * self.size**2 > 4 * 10**9:
            raise ValueError("videos x frames x size x size may be at most 4 billion, since they stay in memory")
        return self


class Data(Settings):
    train: Path | None = setting(None, "Annotations to train on: YouTube-VIS, CocoVID, CVAT or COCO.")
    frames: Path | dict[Literal["train", "valid", "test", "stills"], Path] | None = setting(
        None, "Folder that the files' frame names start from, or one such folder for each file."
    )
    categories: Path | list[ClassName] | None = setting(
        None, "For files without `categories`: a JSON file of ids and names, or the names of the ids from 1 on."
    )
    stills: Path | None = setting(None, "A COCO file whose images are made into pseudo-videos for training.")
    rename: dict[ClassName, ClassName] = setting(
        {}, "From class names of `data.stills` to those of `data.train`, where they differ."
    )
    valid: Path | None = setting(None, "Validation file. Without one, valid and test are set aside from train.", "pack")
    test: Path | None = setting(None, "Test file; the search never scores it.", "run")
    train_on: Literal["train", "all"] = setting(
        "train", "`all` also trains on valid and test, for a final model; its metrics are then no estimate of anything."
    )
    split: Split = setting({}, "How parts of train are set aside.")
    generate: Generate | None = setting(None, "Generated videos of moving shapes, used when `data.train` is not given.")


class Backbone(Settings):
    kind: Literal["resnet", "swin", "timm", "detectron2"] = setting("resnet", "Our own two, or one of a library's.")
    stem_channels: Channels = setting(64, "Channels of the ResNet's stem, or of Swin's first stage.")
    blocks: list[Layers] = setting([3, 4, 6, 3], "Blocks in each stage of either.", min_length=4, max_length=4)
    bottleneck_channels: list[Channels] = setting(
        [64, 128, 256, 512], "Inner channels of each ResNet stage.", min_length=4, max_length=4
    )
    out_channels: list[Channels] = setting(
        [256, 512, 1024, 2048], "Output channels of each ResNet stage.", min_length=4, max_length=4
    )
    window: Layers = setting(7, "Side of Swin's attention windows.")
    name: str | None = setting(None, "A timm model, or an entry of detectron2's backbone registry.")
    options: dict[str, Any] = setting({}, "Arguments of timm's `create_model`, or entries of detectron2's config.")
    weights: Literal["auto"] | Path | None = setting(
        "auto",
        "The backbone's own start where `model.weights` is null. `auto` is timm's published weights, or else random.",
        union_mode="left_to_right",
    )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.kind in ("timm", "detectron2") and not self.name:
            raise ValueError(f"kind {self.kind} needs a name")
        if self.kind == "swin" and self.stem_channels % SWIN_HEAD:
            raise ValueError(f"Swin's stem_channels must be a multiple of {SWIN_HEAD}")
        return self


class Model(Settings):
    weights: Literal["coco"] | Path | None = setting(
        "coco",
        "Starting weights: `coco`, a `.pkl`, `.pth` or `.safetensors` file, or null for a random start.",
        union_mode="left_to_right",
    )
    backbone: Backbone = setting({}, "The backbone.")
    width: int = setting(256, "Width of the pixel decoder and the queries.", gt=0, le=4096, multiple_of=NORM_GROUPS)
    mask_dim: Channels = setting(256, "Channels of the mask features.")
    heads: Count = setting(8, "Attention heads.")
    encoder_layers: Layers = setting(6, "Deformable attention layers.")
    encoder_ffn: Channels = setting(1024, "Hidden width of their feed-forward blocks.")
    encoder_points: Layers = setting(4, "Sampling points per head and level.")
    decoder_layers: Layers = setting(9, "Masked-attention layers.")
    decoder_ffn: Channels = setting(2048, "Hidden width of their feed-forward blocks.")
    queries: Channels = setting(100, "Queries of the base.")
    pixel_mean: list[float] = setting([123.675, 116.28, 103.53], "RGB mean, 0 to 255.", min_length=3, max_length=3)
    pixel_std: list[Annotated[float, Field(gt=0)]] = setting(
        [58.395, 57.12, 57.375], "RGB standard deviation.", min_length=3, max_length=3
    )
    size_divisor: int = setting(32, "Frames are padded to a multiple of this.", ge=1, le=1024)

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


class Crop(Settings):
    short_sides: list[Side] = setting([400, 500, 600], "The short side to which the crop's size refers.", min_length=1)
    least: Side = setting(384, "Least height and width of the crop.")
    most: Side = setting(600, "Greatest height and width of the crop.")


class Clips(Settings):
    batch: Channels = setting(16, "Clips per iteration.")
    frames: Layers = setting(2, "Frames per clip.")
    repeats: bool = setting(False, "Draw a clip's other frames with replacement, as VISAGE does.")
    crop: Crop | None = setting(None, "Crop half of the clips with a moving window, as VISAGE does; `{}` turns it on.")
    stills: float = setting(4 / 7, "Share of the clips that come from `data.stills`, if it is given.", ge=0, le=1)
    rotation: float = setting(15.0, "Those turn by up to this many degrees.", ge=0, le=180)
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
    contrast: float = setting(2.0, "Weight of VISAGE's contrastive loss.", ge=0)
    cosine: float = setting(3.0, "Weight of VISAGE's cosine loss.", ge=0)


class IncrementalLoss(BaseLoss):
    ic: float = setting(3.0, "Weight of IC, which keeps the bank's cosine matrix near its target.", ge=0)
    distillation: float | None = setting(
        None, "Weight of class distillation; null is 200 for MiB, 10 for CoMFormer and 5 for CoMBO.", ge=0
    )
    importance: float = setting(3.0, "Weight of CoMBO's importance-based distillation of the queries.", ge=0)
    mask_features: float = setting(0.0, "Weight of CoMBO's distillation of mask features outside new objects.", ge=0)
    old_queries: float = setting(0.0, "Weight of CoMBO's distillation of queries that match pseudo-labels.", ge=0)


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
    batch: Channels = setting(8, "Clips per iteration.")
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
    checkpoint: Path | None = setting(None, "A trained step 0, class heads included, that takes the place of training.")


class QueryInit(Settings):
    method: str = setting(
        "pca", "Where new queries start: `pca`, `mean` (ECLIPSE), `random`, or a plugin's initialiser."
    )
    select: Literal["top", "bottom", "random"] = setting("top", "Which principal components, by variance.")
    align: Literal["mean_norm", "spectrum", "mean_shift", "none"] = setting(
        "mean_norm", "How unit components are brought to the scale of the old queries."
    )
    scale: float = setting(1.0, "A further factor on the components or the random queries.", gt=0)
    sign: Literal[1, -1] = setting(1, "Sign of the components; the release negates them.")
    seed: Natural = setting(0, "Seed of random queries, random selection and fill-up directions.")


class PseudoLabels(Settings):
    threshold: float = setting(0.0, "The teacher's top probability must exceed this.", ge=0, le=1)
    overlap: float | None = setting(
        None, "A mask must keep more than this share of its area; null is 0.5 for CoMFormer and 0.8 for CoMBO.", ge=0
    )
    strict: bool | None = setting(None, "Count only pixels inside the mask as kept; null is on for CoMBO alone.")


class Incremental(Recipe):
    iterations_per_class: Natural = setting(150, "A step's iterations, per new class.")
    loss: IncrementalLoss = setting({}, "Loss weights.")
    ic_target: Literal["base", "identity"] = setting(
        "base", "IC aims at the cosines of the first base queries (released), or at the identity."
    )
    init: QueryInit = setting({}, "The start of a new bank's queries.")
    pseudo_labels: PseudoLabels = setting({}, "Old objects as the teacher of CoMFormer and CoMBO finds them.")
    distilled_stages: Literal["last", "all"] = setting("last", "Decoder stages that MiB and CoMFormer distil.")
    unbiased_start: bool = setting(True, "MiB's new classes start with a share of no-object's probability.")
    adapter_rank: Channels = setting(16, "Hidden width of CoMBO's adapters.")
    queries: Channels | Literal["per_class"] = setting(10, "Queries in a new bank, or one per new class.", "pack")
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
    alpha: float = setting(0.75, "Share of appearance in the similarity of a track and a query.", ge=0, le=1)
    memory: Count = setting(5, "Frames that the tracker remembers.")
    favours: Literal["oldest", "newest"] = setting("oldest", "Which of them weighs most; the release has `oldest`.")
    mask_scores: bool = setting(True, "Multiply a track's score by the mean probability inside its masks.")


class Cache(Settings):
    pool_gb: float = setting(8.0, "Host memory for the features of `incremental.pool`, per device.", ge=0)
    validation_gb: float = setting(2.0, "Host memory for the validation videos' features, per pack.", ge=0)


class Config(Settings):
    """One sequence."""

    data: Data = setting({}, "The videos.", "base")
    scenario: Annotated[str, Field(pattern=r"^[1-9]\d*(-[1-9]\d*)?$")] | list[list[ClassName]] = setting(
        "20-4", "`BASE-NEW` numbers of classes, or a list of class names for each step.", "base"
    )
    class_order: Natural | list[ClassName] | None = setting(
        None, "Null for the order of ids, a seed, or names.", "base"
    )
    method: str = setting(
        "crisp", "`crisp`, `eclipse`, `ft`, `mib`, `comformer`, `combo`, `joint`, or a plugin's method.", "base"
    )
    architecture: Literal["mask2former", "visage", "minvis"] = setting(
        "mask2former", "`mask2former` decodes whole clips; the others decode frames and link them by a tracker.", "base"
    )
    appearance_stages: list[Literal[2, 3, 4, 5]] = setting(
        [3, 4, 5], "Backbone stages from which VISAGE pools appearance.", "base", min_length=1
    )
    plugins: list[Path] = setting([], "Python files that add losses, query initialisers or methods.", "pack")
    custom: dict[str, dict[str, Any]] = setting({}, "The settings of what plugins add, by its name.", "trial")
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
    tracker: Tracker = setting({}, "VISAGE's; MinVIS has its own fixed values.", "score")
    cache: Cache = setting({}, "Limits of the feature caches, which never change a result.", "run")
    checkpoint_seconds: float = setting(120.0, "Most training time that a crash can cost, inside a step.", "run", gt=0)
