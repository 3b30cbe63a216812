"""The KubeRay manifest."""

from collections.abc import Iterable, Mapping
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from crisp.errors import InputError
from crisp.seeds import digest
from sweeper.spec.models import KubeRay
from sweeper.spec.reading import dump_yaml


def ray_job(settings: KubeRay, entrypoint: str) -> str:
    resources = {"cpu": str(settings.cpus), "memory": settings.memory}
    secret = {"secretKeyRef": {"name": settings.wandb_secret, "key": "WANDB_API_KEY"}}
    values = settings.model_dump(mode="json") | {
        "name": f"crisp-sweep-{digest(entrypoint)[:8]}",
        "entrypoint": entrypoint,
        "ray_version": version("ray"),
        "resources": resources | ({"nvidia.com/gpu": str(settings.gpus)} if settings.gpus else {}),
        "head_env": [{"name": "WANDB_API_KEY", "valueFrom": secret}] if settings.wandb_secret else [],
    }
    template = YAML(typ="safe", pure=True).load((files("sweeper.templates") / "rayjob.yaml").read_text())
    return dump_yaml(_filled(template, values))


def check_on_volume(settings: KubeRay, paths: Iterable[Path]) -> None:
    for path in paths:
        if not path.is_relative_to(settings.mount_path):
            raise InputError(
                f"{path} is outside kuberay.mount_path ({settings.mount_path}), so the pods would not see it. "
                "Put the data and --out on the shared volume, mounted here at the same path."
            )


def _filled(node: Any, values: Mapping[str, Any]) -> Any:
    """Values go into the parsed template, so that no text of the user's is ever read as YAML."""
    if isinstance(node, dict):
        return {key: _filled(child, values) for key, child in node.items()}
    if isinstance(node, list):
        return [_filled(child, values) for child in node]
    return values[node[1:]] if isinstance(node, str) and node.startswith("@") else node
