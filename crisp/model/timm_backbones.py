"""Any timm model as a backbone, and its published weights."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor, nn

from crisp.downloads import downloaded, hub_file
from crisp.errors import InputError, brief, suggest
from crisp.settings import Backbone, Model
from crisp.tensors import Tensors


def _create(backbone: Backbone, **more: Any) -> Any:
    import timm

    _published(backbone)
    # Only arguments of the architecture: those that name weights would read files and hosts behind our back.
    if loading := [name for name in backbone.options if name.startswith(("pretrained", "checkpoint"))]:
        raise InputError(f"model.backbone.options cannot hold {loading[0]}. Name weights as model.backbone.weights.")
    return timm.create_model(str(backbone.name), features_only=True, **backbone.options, **more)


def _published(backbone: Backbone) -> Any:
    import timm

    name = str(backbone.name)
    if not timm.is_model(name) or ("." in name and name not in timm.list_pretrained()):
        known = timm.list_pretrained() if "." in name else timm.list_models()
        raise InputError(f"model.backbone.name is {name!r}, which timm does not list.{suggest(name, known)}")
    return timm.get_pretrained_cfg(name)


def timm_backbone(sizes: Model) -> tuple[nn.Module, list[int], Callable[[Tensor], list[Tensor]]]:
    module = _create(sizes.backbone)
    if len(module.feature_info.channels()) < 4:  # Plain transformers give their last three blocks unless asked.
        module = _create(sizes.backbone, out_indices=(-4, -3, -2, -1))
    theirs, last = module.pretrained_cfg, getattr(module, "output_fmt", None) == "NHWC"

    def maps(frames: Tensor) -> list[Tensor]:
        values = (sizes.pixel_mean, sizes.pixel_std, theirs["mean"], theirs["std"])
        mean, std, their_mean, their_std = frames.new_tensor(values)[..., None, None]
        levels = module(((frames * std + mean) / 255 - their_mean) / their_std)
        return [level.permute(0, 3, 1, 2) if last else level for level in levels]

    return module, module.feature_info.channels(), maps


def timm_weights(backbone: Backbone) -> Path:
    published = _published(backbone)
    if not (published and published.hf_hub_id):
        raise InputError(f"timm has no weights for {backbone.name}. Set model.backbone.weights to a file, or to null.")
    return downloaded(
        published.hf_hub_id.replace("/", "-"),
        lambda: hub_file(published.hf_hub_id, "model.safetensors", "model.backbone.weights"),
    )


def timm_state(backbone: Backbone, classifier: Tensors, path: Path) -> Tensors:
    """A classifier's weights under the names that timm gives them in a backbone."""
    with tempfile.TemporaryDirectory() as scratch:
        # timm reads only files, and in this format none can make it run code.
        file = Path(scratch, "weights.safetensors")
        save_file(classifier, file)
        try:
            whole = _create(backbone, pretrained=True, pretrained_cfg_overlay={"file": file, "custom_load": False})
        except (RuntimeError, KeyError) as error:
            raise InputError(f"The weights {path} do not fit {backbone.name}: {brief(error)} Give its own.") from None
    return dict(whole.state_dict())
