"""Starting weights: the official checkpoint layouts, read without running code from them."""

import pickle
import re
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy._core.multiarray import _reconstruct, scalar
from numpy._core.numeric import _frombuffer  # type: ignore[attr-defined]
from safetensors.torch import load_file

from crisp.downloads import downloaded
from crisp.errors import InputError
from crisp.model.banks import random_base_bank, under
from crisp.model.network import Network
from crisp.model.timm_backbones import timm_state, timm_weights
from crisp.settings import Model
from crisp.tensors import Tensors

_ZOO = "https://dl.fbaipublicfiles.com/maskformer/mask2former/coco/instance/"
COCO_URLS = {
    "resnet": _ZOO + "maskformer2_R50_bs16_50ep/model_final_3c8ec9.pkl",
    "swin": _ZOO + "maskformer2_swin_large_IN21k_384_bs16_100ep/model_final_e5f453.pkl",
}
# What a checkpoint knows about its own classes. A sequence starts with new ones.
_CLASS_SPECIFIC = re.compile(r"\.predictor\.(class_embed|prompt_|sem_prompter|tracking|adapters|importance|custom)")


class _ArraysOnly(pickle.Unpickler):
    allowed: dict[tuple[str, str], Any] = {  # noqa: RUF012
        ("collections", "OrderedDict"): OrderedDict,
        ("numpy", "ndarray"): np.ndarray,
        ("numpy", "dtype"): np.dtype,
        ("numpy.core.multiarray", "_reconstruct"): _reconstruct,
        ("numpy.core.multiarray", "scalar"): scalar,
        ("numpy.core.numeric", "_frombuffer"): _frombuffer,
        ("_codecs", "encode"): str.encode,
    }

    def find_class(self, module: str, name: str) -> Any:
        if found := self.allowed.get((module.replace("numpy._core", "numpy.core"), name)):
            return found
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def read_checkpoint(path: Path) -> Tensors:
    """Every model weight in a `.pkl`, `.safetensors` or torch file, under today's names."""
    try:
        if path.suffix == ".pkl":
            with path.open("rb") as file:
                content = _ArraysOnly(file, encoding="latin1").load()
        elif path.suffix == ".safetensors":
            content = load_file(path)
        else:
            content = torch.load(path, map_location="cpu", weights_only=True)
        return {
            name.replace(".static_query.", ".query_feat."): torch.asarray(value, copy=True)
            for name, value in content.get("model", content).items()
            if not name.startswith("criterion.") and not name.endswith(".relative_position_index")
        }
    except Exception as error:  # A damaged pickle can raise nearly anything.
        reason = str(error).partition("\n")[0][:200] or type(error).__name__
        raise InputError(
            f"Cannot read the weights {path}: {reason}. Give a Mask2Former checkpoint that holds only arrays."
        ) from None


def locate_weights(sizes: Model) -> Path | None:
    """The file that `model.weights` names; `coco` is downloaded once into torch's cache."""
    if sizes.weights != "coco":
        if sizes.weights and not sizes.weights.is_file():
            raise InputError(f"model.weights names {sizes.weights}, which is not a file. Check the path.")
        return sizes.weights
    kind = sizes.backbone.kind
    if kind not in COCO_URLS:
        raise InputError(f"There are no COCO weights for a {kind} backbone. Set model.weights to null, or to a file.")
    return downloaded(f"coco-{kind}", lambda: _fetch_coco(COCO_URLS[kind]))


def locate_backbone_weights(sizes: Model) -> Path | None:
    """The file of the backbone's own start, which only a model without `model.weights` has."""
    backbone = sizes.backbone
    if sizes.weights or not backbone.weights:
        return None
    if backbone.weights == "auto":
        return timm_weights(backbone) if backbone.kind == "timm" else None
    if not backbone.weights.is_file():
        raise InputError(f"model.backbone.weights names {backbone.weights}, which is not a file. Check the path.")
    return backbone.weights


def _fetch_coco(address: str) -> Path:
    path = Path(torch.hub.get_dir(), "checkpoints", address.rpartition("/")[2])
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(address, str(path))
        except OSError as error:
            raise InputError(
                f"Cannot download the COCO weights ({error}). Fetch {address} elsewhere and give its path as "
                "model.weights, or set model.weights to null for a random start."
            ) from None
    return path


def starting_weights(sizes: Model, seed: int) -> Tensors:
    """The network and the base bank, without class heads: from `model.weights`, or else random."""
    if path := locate_weights(sizes):
        return fitting(read_checkpoint(path), sizes, path)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        weights = dict(Network(sizes).state_dict()) | random_base_bank(sizes, torch.default_generator)
    if path := locate_backbone_weights(sizes):
        found = read_checkpoint(path)
        found = timm_state(sizes.backbone, found, path) if sizes.backbone.kind == "timm" else found
        found = {"backbone." + name.removeprefix("backbone."): tensor for name, tensor in found.items()}
        wanted = under(weights, "backbone")
        weights |= exactly_like(wanted, {name: found[name] for name in wanted if name in found}, path)
    return weights


def fitting(weights: Tensors, sizes: Model, path: Path) -> Tensors:
    """The network and the base bank among `weights`, which must be exactly those of a model of these sizes."""
    found = {name: tensor for name, tensor in weights.items() if not _CLASS_SPECIFIC.search(name)}
    return exactly_like(
        dict(Network.skeleton(sizes).state_dict()) | random_base_bank(sizes, torch.Generator()), found, path
    )


def exactly_like(wanted: Tensors, found: Tensors, path: Path) -> Tensors:
    """`found`, if it is finite and has the names and shapes of `wanted`."""
    problems = [
        f"{name} is {list(found[name].shape)} there and {list(tensor.shape)} here"
        for name, tensor in wanted.items()
        if name in found and found[name].shape != tensor.shape
    ]
    problems += [f"{name} is missing" for name in wanted if name not in found]
    problems += [f"{name} has no place in the model" for name in found if name not in wanted]
    problems += [f"{name} is not finite" for name, tensor in found.items() if not tensor.isfinite().all()]
    if problems:
        more = f", and {len(problems) - 1} more tensors disagree" if problems[1:] else ""
        raise InputError(
            f"The weights {path} do not fit the model: {problems[0]}{more}. "
            "Set `model`, the method and the scenario to those of the checkpoint, or give other weights."
        )
    return found
