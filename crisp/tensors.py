"""Named tensors, and their files."""

import hashlib
import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save

from crisp.files import FORMAT, read_header, replacing

Tensors = dict[str, torch.Tensor]


def tensors_digest(tensors: Tensors) -> str:
    summary = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        summary.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        summary.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return summary.hexdigest()


def save_tensors(path: Path, tensors: Tensors, header: dict[str, Any]) -> None:
    plain = {
        name: t.detach().to("cpu", memory_format=torch.contiguous_format, copy=True) for name, t in tensors.items()
    }
    with replacing(path) as scratch:
        scratch.write_bytes(save(plain, metadata={"crisp": json.dumps({"format": FORMAT, **header})}))


def load_tensors(path: Path) -> tuple[Tensors, dict[str, Any]]:
    header = read_header(path)
    return load_file(path), header
